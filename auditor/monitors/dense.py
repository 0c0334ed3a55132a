"""Linear heads on dense vectors [rollouts, heads, width], whether hidden states or embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.errors import NotReportable
from auditor.monitors import Arrays
from auditor.records import Bools, Dims, Evidence, Floats

PENALTIES = (10.0, 1.0, 0.1, 0.01)
"""Strongest first, so that a tie goes to the simpler model."""


@dataclass(frozen=True)
class DenseLearner:
    heads: Sequence[Dims]
    read: Callable[[Evidence], Floats]

    def features(self, evidence: Evidence) -> Floats:
        return self.read(evidence)

    def fit(self, features: Floats, target: Bools) -> Arrays:
        return fit_heads("logistic", features, target)

    def scores(self, fit: Arrays, features: Floats) -> Floats:
        return score_heads(fit, features)


def fit_heads(kind: str, vectors: Floats, target: Bools) -> Arrays:
    import torch

    from probes import fit_logistic, fit_mass_mean

    states, labels = torch.from_numpy(vectors), torch.from_numpy(target)
    if kind == "logistic":
        weight, bias = fit_logistic(states, labels, PENALTIES)
    else:
        weight, bias = fit_mass_mean(states, labels)
    return {"weight": weight.numpy(), "bias": bias.numpy()}


def score_heads(fit: Arrays, vectors: Floats) -> Floats:
    require_shape(fit, vectors)
    # In float64, as raw states have large offsets that the bias cancels.
    products = np.einsum("nhd,hcd->nhc", vectors, fit["weight"], dtype=np.float64)
    return np.asarray(products + fit["bias"])


def require_shape(fit: Arrays, vectors: Floats) -> None:
    if vectors.shape[1:] != fit["weight"].shape[::2]:
        raise NotReportable("It was fitted on vectors of another shape.")
