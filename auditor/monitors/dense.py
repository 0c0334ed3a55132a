"""A learner for dense vectors, whether hidden states or embeddings."""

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
    """Gives [rollouts, heads, width]."""
    kind: str = "logistic"

    def features(self, evidence: Evidence) -> Floats:
        return self.read(evidence)

    def fit(self, features: Floats, target: Bools) -> Arrays:
        import torch

        from probes import fit_logistic, fit_mass_mean

        states, labels = torch.from_numpy(features), torch.from_numpy(target)
        if self.kind == "logistic":
            weight, bias = fit_logistic(states, labels, PENALTIES)
        else:
            weight, bias = fit_mass_mean(states, labels)
        return {"weight": weight.numpy(), "bias": bias.numpy()}

    def scores(self, fit: Arrays, features: Floats) -> Floats:
        if features.shape[1:] != fit["weight"].shape[::2]:
            raise NotReportable("It was fitted on vectors of another shape.")
        # In float64, as raw states have large offsets that the bias cancels.
        products = np.einsum("nhd,hcd->nhc", features, fit["weight"], dtype=np.float64)
        return np.asarray(products + fit["bias"])
