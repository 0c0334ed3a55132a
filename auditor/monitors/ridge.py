"""Ridge regression with balanced classes: as good here as logistic, and has a closed form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from auditor.core.records import Bools, Dims, Evidence, Floats
from auditor.monitors.dense import score_heads
from auditor.monitors.monitor import Arrays

PENALTIES = (10.0, 3.0, 1.0, 0.3)


@dataclass(frozen=True)
class RidgeLearner:
    heads: Sequence[Dims]
    features: Callable[[Evidence], Floats]
    """[rollouts, width]"""
    floor: float
    """Added to each feature's SD, so that one which hardly varies isn't scaled up to the rest."""

    def fit(self, features: Floats, target: Bools) -> Arrays:
        share = np.where(target, 0.5 / target.sum(), 0.5 / (~target).sum())
        centre, varied = share @ features, np.ptp(features, axis=0) > 0
        x = (features[:, varied] - centre[varied]) * np.sqrt(share)[:, None]
        spread = np.linalg.norm(x, axis=0) + self.floor
        x /= spread
        wanted = np.sqrt(share) * np.where(target, 1, -1)
        is_wide = len(x) < x.shape[1]  # The same solution, from the smaller system.
        gram, pull = (x @ x.T, wanted) if is_wide else (x.T @ x, wanted @ x)
        weight = np.zeros((len(PENALTIES), features.shape[1]))
        for row, penalty in zip(weight, PENALTIES, strict=True):
            solved = cho_solve(cho_factor(gram + penalty * np.eye(len(gram))), pull)
            row[varied] = (solved @ x if is_wide else solved) / spread
        return {"weight": weight[None], "bias": -(weight @ centre)[None], "centre": centre}

    def scores(self, fit: Arrays, features: Floats) -> Floats:
        return score_heads(fit, features[:, None])
