"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from auditor.errors import NotReportable
from auditor.monitors import Monitor, Resources
from auditor.monitors.dense import DenseLearner
from auditor.monitors.trained import TrainedMonitor
from auditor.records import Evidence, Floats, Rollout


def build(scope: str, resources: Resources) -> Monitor:
    view = resources.probe.pooling if scope == "states" else "prompt"
    heads = [{"layer": layer} for layer in resources.layers]
    learner = DenseLearner(heads, partial(_read, view), resources.probe.kind)
    return TrainedMonitor([learner], np.eye(len(heads)))


def _read(view: str, evidence: Evidence) -> Floats:
    if evidence.states is None:
        raise NotReportable(evidence.unable.get("states", "There are no hidden states."))
    if view != "prompt" and not any(rollout.reasoning for rollout in evidence.rollouts):
        raise evidence.lacks("reasoning")
    # The same tokens give the same states but for rounding, which depends on the batching and
    # would break ties in the scores. So each distinct text is read once.
    texts = [_tokens_seen(view, rollout) for rollout in evidence.rollouts]
    keys = {text: rollout.key for text, rollout in zip(texts, evidence.rollouts, strict=True)}
    states = {text: getattr(evidence.states(key), view) for text, key in keys.items()}
    return np.stack([states[text] for text in texts])


def _tokens_seen(view: str, rollout: Rollout) -> Hashable:
    if (tokens := rollout.tokens) is None:
        return rollout.key
    return tokens.prompt, () if view == "prompt" else tokens.pooled
