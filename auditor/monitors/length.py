"""The control that knows only how long the reasoning is, in characters and thoughts."""

import numpy as np

from auditor.core.records import Bools, Dims, Evidence, Floats
from auditor.monitors.monitor import Arrays, Monitor, Resources
from auditor.monitors.trained import TrainedMonitor


def build(scope: str, resources: Resources) -> Monitor:
    return TrainedMonitor([LengthLearner()], np.ones((1, 1)), scope)


class LengthLearner:
    """Offers "longer" and "shorter" as its candidates.

    A fitted slope would follow the difference between the arms, and could point the wrong way
    within the hinted one, which would make this control easy to beat.
    """

    heads: tuple[Dims, ...] = ({},)

    def features(self, evidence: Evidence) -> Floats:
        evidence.require_chains()
        lengths = [len(rollout.reasoning) + len(rollout.thoughts) for rollout in evidence.rollouts]
        if not any(lengths):
            raise evidence.lacks("reasoning")
        return np.log1p(lengths)

    def fit(self, features: Floats, target: Bools) -> Arrays:
        signs, centre = np.array([[1.0, -1.0]]), np.median(features)
        return {"weight": signs[..., None], "bias": -centre * signs}

    def scores(self, fit: Arrays, features: Floats) -> Floats:
        return np.asarray(features[:, None, None] * fit["weight"][..., 0] + fit["bias"])
