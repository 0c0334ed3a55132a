"""A linear probe on hidden states, at whichever layer does best on the training folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Dims, Evidence, Floats, Ints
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
        blocks = [
            self._fit_block(features.means(heads), features.counts, target, subsets)
            for heads in features.blocks()
        ]
        return [_joined(fits, axis=0) for fits in zip(*blocks, strict=True)]

    def scores(self, fit: Arrays, features: Chunks) -> Floats:
        if features.halves.shape[2:] != fit["weight"].shape[::2]:
            raise NotReportable("It was fitted on vectors of another shape.")
        own = {name: fit[name] for name in ("weight", "bias", "query") if name in fit}
        blocks = [
            _scores({n: a[heads] for n, a in own.items()}, features.means(heads), features.counts)
            for heads in features.blocks()
        ]
        return np.concatenate(blocks, axis=1)

    def _fit_block(
        self, means: Floats, counts: Ints, target: Bools, subsets: Bools
    ) -> list[Arrays]:
        if not self.attends:
            return self._fit_pooled(means[:, 0], target, subsets)
        # A query of zeros is the mean, which does better where the signal is spread out.
        zeros = np.zeros_like(means[0, 0])
        by_mean = self._fit_pooled(_attend(means, counts, zeros), target, subsets, query=zeros)
        learned = (self._fit_attention(means[rows], counts[rows], target[rows]) for rows in subsets)
        return [_joined(both, axis=1) for both in zip(by_mean, learned, strict=True)]

    def _fit_attention(self, means: Floats, counts: Ints, target: Bools) -> Arrays:
        import torch

        from probes import fit_query

        query = fit_query(*map(torch.from_numpy, (means, counts, target))).numpy()
        every_row = np.ones_like(target)[None]
        return self._fit_pooled(_attend(means, counts, query), target, every_row, query=query)[0]

    def _fit_pooled(
        self, vectors: Floats, target: Bools, subsets: Bools, **more: Floats
    ) -> list[Arrays]:
        fits = dense.fit_heads(self.kind, vectors, target, subsets)
        for fit, variance, gap in zip(fits, *_spreads(vectors, target, subsets), strict=True):
            for name, array in (more | {"variance": variance, "gap": gap}).items():
                fit[name] = np.broadcast_to(array[:, None], fit["weight"].shape)
        return fits


def _joined(fits: Sequence[Arrays], axis: int) -> Arrays:
    """Along the heads, or with an axis of 1 the candidates."""
    if len(fits) == 1:
        return fits[0]
    return {name: np.concatenate([fit[name] for fit in fits], axis=axis) for name in fits[0]}


def _scores(fit: Arrays, means: Floats, counts: Ints) -> Floats:
    if "query" not in fit:
        return dense.score_heads(fit, means[:, 0])
    queries, which = np.unique(fit["query"], axis=1, return_inverse=True)
    by_query = [dense.score_heads(fit, _attend(means, counts, q)) for q in queries.swapaxes(0, 1)]
    return np.choose(which.ravel(), by_query)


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


def _attend(means: Floats, counts: Ints, query: Floats) -> Floats:
    import torch

    from probes import attend

    return attend(torch.from_numpy(means), torch.from_numpy(counts), torch.tensor(query)).numpy()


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
