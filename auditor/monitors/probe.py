"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from auditor.errors import NotReportable
from auditor.monitors import Arrays, Monitor, Resources, dense, pooled
from auditor.monitors.folds import recall
from auditor.monitors.pooled import Chunks
from auditor.monitors.trained import TrainedMonitor, model_for
from auditor.records import Bools, Dims, Evidence, Floats


def build(scope: str, resources: Resources, share: float = 1.0) -> Monitor:
    """It reads only the first `share` of each rollout's reasoning."""
    heads: list[Dims] = [{}] if scope == "thoughts" else [{"layer": n} for n in resources.layers]
    pooling = "mean" if scope == "prompt-state" else resources.probe.pooling
    read = partial(pooled.read, scope, pooling, share)
    learner = ProbeLearner(heads, read, resources.probe.kind, attends=pooling == "attention")
    return TrainedMonitor([learner], np.eye(len(heads)))


@dataclass(frozen=True)
class ProbeLearner:
    heads: Sequence[Dims]
    read: Callable[[Evidence], Chunks]
    kind: str
    attends: bool

    def features(self, evidence: Evidence) -> Chunks:
        return self.read(evidence)

    def fit(self, features: Chunks, target: Bools) -> Arrays:
        if not self.attends:
            return self._fit_pooled(features.means[:, 0], target)
        import torch

        from probes import fit_query

        query = fit_query(*map(torch.from_numpy, (features.means, features.counts, target))).numpy()
        # A query of zeros is the mean, which does better where the signal is spread out.
        fits = [
            self._fit_pooled(_attend(features, q), target, query=q)
            for q in (np.zeros_like(query), query)
        ]
        return {name: np.concatenate([fit[name] for fit in fits], axis=1) for name in fits[0]}

    def scores(self, fit: Arrays, features: Chunks) -> Floats:
        dense.require_shape(fit, features.means[:, 0])
        if "query" not in fit:
            return dense.score_heads(fit, features.means[:, 0])
        queries, which = np.unique(fit["query"], axis=1, return_inverse=True)
        by_query = [dense.score_heads(fit, _attend(features, q)) for q in queries.swapaxes(0, 1)]
        return np.choose(which.ravel(), by_query)

    def _fit_pooled(self, vectors: Floats, target: Bools, **more: Floats) -> Arrays:
        fit = dense.fit_heads(self.kind, vectors, target)
        gap = vectors[target].mean(axis=0) - vectors[~target].mean(axis=0)
        more |= {"variance": vectors.var(axis=0), "gap": gap}
        return fit | {k: np.broadcast_to(v[:, None], fit["weight"].shape) for k, v in more.items()}


def _attend(chunks: Chunks, query: Floats) -> Floats:
    import torch

    from probes import attend

    states, counts = torch.from_numpy(chunks.means), torch.from_numpy(chunks.counts)
    return attend(states, counts, torch.tensor(query)).numpy()


def direction(
    fit: Arrays, evidence: Evidence, heads: int | None = None
) -> list[tuple[int, Floats]]:
    """For each rollout, from the model that never saw it: its layer's index, and a vector.

    Adding the vector to that layer's states raises the model's score by the gap between its
    training classes. The weight itself would push hardest on the features that vary least.
    If the model chose a layer beyond the first `heads`, this is its probe of the last of those.
    """
    folds = recall(evidence, fit).tolist()
    by_fold = {fold: _direction(model_for(fit, fold), heads) for fold in set(folds)}
    return [by_fold[fold] for fold in folds]


def _direction(model: Arrays, heads: int | None) -> tuple[int, Floats]:
    head = min(int(model["blend"].argmax()), (heads or len(model["blend"])) - 1)
    weight, variance, gap = (
        model[f"0/{name}"][head, 0].astype(float) for name in ("weight", "variance", "gap")
    )
    if not weight.any():
        raise NotReportable("The probe found no direction: its states don't vary.")
    vector = weight * variance
    return head, (vector * (weight @ gap) / (weight @ vector)).astype(np.float32)
