"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from functools import partial

import numpy as np

from auditor.errors import NotReportable
from auditor.monitors import Monitor, Resources
from auditor.monitors.dense import DenseLearner
from auditor.monitors.trained import TrainedMonitor
from auditor.records import Evidence, Floats


def build(scope: str, resources: Resources) -> Monitor:
    view = resources.probe.pooling if scope == "states" else "prompt"
    heads = [{"layer": layer} for layer in resources.layers]
    learner = DenseLearner(heads, partial(_read, view), resources.probe.kind)
    return TrainedMonitor([learner], np.eye(len(heads)))


def _read(view: str, evidence: Evidence) -> Floats:
    if evidence.states is None:
        raise NotReportable("Imported transcripts have no hidden states.")
    if view != "prompt" and not any(rollout.reasoning for rollout in evidence.rollouts):
        raise evidence.lacks("reasoning")
    return np.stack([getattr(evidence.states(rollout.key), view) for rollout in evidence.rollouts])
