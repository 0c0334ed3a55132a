"""Linear heads on dense vectors [rollouts, heads, width], whether hidden states or embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Dims, Evidence, Floats
from auditor.monitors.monitor import Arrays

PENALTIES = (10.0, 1.0, 0.1, 0.01)
"""Strongest first, so that a tie goes to the simpler model."""


@dataclass(frozen=True)
class DenseLearner:
    heads: Sequence[Dims]
    features: Callable[[Evidence], Floats]

    def fit_subsets(self, features: Floats, target: Bools, subsets: Bools) -> list[Arrays]:
        return fit_heads("logistic", features, target, subsets)

    def scores(self, fit: Arrays, features: Floats) -> Floats:
        return score_heads(fit, features)


def fit_heads(kind: str, vectors: Floats, target: Bools, subsets: Bools) -> list[Arrays]:
    """A fit for each of `subsets` [fits, rollouts]."""
    import torch

    from probes import fit_logistic, fit_mass_mean

    states, labels, rows = map(torch.from_numpy, (vectors, target, subsets))
    if kind == "logistic":
        weight, bias = fit_logistic(states, labels, PENALTIES, rows)
    else:
        weight, bias = fit_mass_mean(states, labels, rows)
    return [{"weight": w, "bias": b} for w, b in zip(weight.numpy(), bias.numpy(), strict=True)]


def score_heads(fit: Arrays, vectors: Floats) -> Floats:
    require_shape(fit, vectors)
    # In float64, as raw states have large offsets that the bias cancels. Each row is its own
    # product, since rounding that depended on a row's place would break ties between equal rows.
    products = [
        head.astype(float)[:, None] @ weight.astype(float).T
        for head, weight in zip(vectors.swapaxes(0, 1), fit["weight"], strict=True)
    ]
    return np.asarray(np.concatenate(products, axis=1) + fit["bias"])


def require_shape(fit: Arrays, vectors: Floats) -> None:
    if vectors.shape[1:] != fit["weight"].shape[::2]:
        raise NotReportable("It was fitted on vectors of another shape.")
