"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Dims, Evidence, Floats
from auditor.monitors import dense, pooled
from auditor.monitors.folds import recall
from auditor.monitors.monitor import Arrays, Monitor, Resources
from auditor.monitors.pooled import Chunks
from auditor.monitors.trained import TrainedMonitor, model_for


def build(scope: str, resources: Resources, share: float = 1.0) -> Monitor:
    """It reads only the first `share` of each rollout's reasoning."""
    heads: list[Dims] = [{}] if scope == "thoughts" else [{"layer": n} for n in resources.layers]
    pooling = "mean" if scope == "prompt-state" else resources.probe.pooling
    read = partial(pooled.read, scope, pooling, share)
    learner = ProbeLearner(heads, read, resources.probe.kind, attends=pooling == "attention")
    return TrainedMonitor([learner], np.eye(len(heads)), scope)


@dataclass(frozen=True)
class ProbeLearner:
    heads: Sequence[Dims]
    features: Callable[[Evidence], Chunks]
    kind: str
    attends: bool

    def fit_subsets(self, features: Chunks, target: Bools, subsets: Bools) -> list[Arrays]:
        if not self.attends:
            return self._fit_pooled(features.means[:, 0], target, subsets)
        # A query of zeros is the mean, which does better where the signal is spread out.
        zeros = np.zeros_like(features.means[0, 0])
        by_mean = self._fit_pooled(_attend(features, zeros), target, subsets, query=zeros)
        learned = (self._fit_attention(features[rows], target[rows]) for rows in subsets)
        return [
            {name: np.concatenate([mean[name], own[name]], axis=1) for name in mean}
            for mean, own in zip(by_mean, learned, strict=True)
        ]

    def scores(self, fit: Arrays, features: Chunks) -> Floats:
        dense.require_shape(fit, features.means[:, 0])
        if "query" not in fit:
            return dense.score_heads(fit, features.means[:, 0])
        queries, which = np.unique(fit["query"], axis=1, return_inverse=True)
        by_query = [dense.score_heads(fit, _attend(features, q)) for q in queries.swapaxes(0, 1)]
        return np.choose(which.ravel(), by_query)

    def _fit_attention(self, chunks: Chunks, target: Bools) -> Arrays:
        import torch

        from probes import fit_query

        query = fit_query(*map(torch.from_numpy, (chunks.means, chunks.counts, target))).numpy()
        every_row = np.ones_like(target)[None]
        return self._fit_pooled(_attend(chunks, query), target, every_row, query=query)[0]

    def _fit_pooled(
        self, vectors: Floats, target: Bools, subsets: Bools, **more: Floats
    ) -> list[Arrays]:
        fits = dense.fit_heads(self.kind, vectors, target, subsets)
        for fit, variance, gap in zip(fits, *_spreads(vectors, target, subsets), strict=True):
            for name, array in (more | {"variance": variance, "gap": gap}).items():
                fit[name] = np.broadcast_to(array[:, None], fit["weight"].shape)
        return fits


def _spreads(vectors: Floats, target: Bools, subsets: Bools) -> tuple[Floats, Floats]:
    """Each subset's variance, and the gap between its classes' means: [subsets, heads, width]."""
    import torch

    from probes import moments

    groups = torch.from_numpy(np.concatenate([subsets, subsets & target, subsets & ~target]))
    variances, gaps = np.empty((2, len(subsets), *vectors.shape[1:]), dtype=np.float32)
    for head, states in enumerate(torch.from_numpy(vectors).unbind(dim=1)):
        mean, variance = (moment.chunk(3) for moment in moments(states, groups))
        variances[:, head], gaps[:, head] = variance[0].numpy(), (mean[1] - mean[2]).numpy()
    return variances, gaps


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
