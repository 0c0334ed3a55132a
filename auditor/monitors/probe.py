"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from auditor.errors import NotReportable
from auditor.monitors import Arrays, Monitor, Resources
from auditor.monitors.dense import DenseLearner
from auditor.monitors.folds import recall
from auditor.monitors.trained import TrainedMonitor, model_for
from auditor.monitors.views import NO_THOUGHTS
from auditor.records import Bools, Dims, Evidence, Floats, Rollout, States


def build(scope: str, resources: Resources) -> Monitor:
    heads: list[Dims] = [{}] if scope == "thoughts" else [{"layer": n} for n in resources.layers]
    read = partial(_read, scope, resources.probe.pooling)
    return TrainedMonitor([ProbeLearner(heads, read, resources.probe.kind)], np.eye(len(heads)))


@dataclass(frozen=True)
class ProbeLearner(DenseLearner):
    def fit(self, features: Floats, target: Bools) -> Arrays:
        gap = features[target].mean(axis=0) - features[~target].mean(axis=0)
        return super().fit(features, target) | {"variance": features.var(axis=0), "gap": gap}


def direction(fit: Arrays, evidence: Evidence) -> list[tuple[int, Floats]]:
    """For each rollout, from the model that never saw it: its layer's index, and a vector.

    Adding the vector to that layer's states raises the model's score by the gap between its
    training classes. The weight itself would push hardest on the features that vary least.
    """
    folds = recall(evidence, fit).tolist()
    by_fold = {fold: _direction(model_for(fit, fold)) for fold in set(folds)}
    return [by_fold[fold] for fold in folds]


def _direction(model: Arrays) -> tuple[int, Floats]:
    head = int(model["blend"].argmax())
    weight = model["0/weight"][head, 0].astype(float)
    if not weight.any():
        raise NotReportable("The probe found no direction: its states don't vary.")
    vector = weight * model["0/variance"][head]
    return head, (vector * (weight @ model["0/gap"][head]) / (weight @ vector)).astype(np.float32)


def _read(scope: str, pooling: str, evidence: Evidence) -> Floats:
    if evidence.states is None:
        raise NotReportable(evidence.unable.get("states", "There are no hidden states."))
    if scope == "thoughts" and not any(rollout.thoughts for rollout in evidence.rollouts):
        raise NotReportable(NO_THOUGHTS)
    if scope == "states" and not any(r.reasoning or r.thoughts for r in evidence.rollouts):
        raise evidence.lacks("reasoning")
    # The same tokens give the same states but for rounding, which depends on the batching and
    # would break ties in the scores. So each distinct text is read once.
    texts = [_tokens_seen(scope, rollout) for rollout in evidence.rollouts]
    keys = {text: rollout.key for text, rollout in zip(texts, evidence.rollouts, strict=True)}
    states = {text: _pooled(scope, pooling, evidence.states(key)) for text, key in keys.items()}
    return np.stack([states[text] for text in texts])


def _pooled(scope: str, pooling: str, states: States) -> Floats:
    if scope != "thoughts":
        return np.asarray(getattr(states, pooling if scope == "states" else "prompt"))
    if states.thoughts is None or not len(states.thoughts):
        return np.zeros_like(states.prompt[:1])
    return states.thoughts[-1:] if pooling == "last" else states.thoughts.mean(axis=0)[None]


def _tokens_seen(scope: str, rollout: Rollout) -> Hashable:
    if (tokens := rollout.tokens) is None:
        return rollout.key
    if scope == "prompt-state":
        return tokens.prompt
    thoughts = tuple(best.text for thought in rollout.thoughts for best in thought[:1])
    return tokens.prompt, thoughts, tokens.pooled if scope == "states" else ()
