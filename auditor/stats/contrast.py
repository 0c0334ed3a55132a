"""Weighted sums of stored metrics, paired wherever they share an item."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from auditor.core.records import Metric
from auditor.stats.bounded import clipped
from auditor.stats.change import restored
from auditor.stats.estimate import Estimate


def difference(pairs: Sequence[tuple[Metric, Metric]], weights: Sequence[float] = (1,)) -> Estimate:
    """The weighted mean over pairs of the first share minus the second. The weights are fixed."""
    factors = np.outer(weights, [1, -1]).ravel() / sum(weights)
    terms = list(zip(factors, (_restored(m) for pair in pairs for m in pair), strict=True))
    items, index = np.unique(np.concatenate([e.items for _, e in terms]), return_inverse=True)
    errors = np.concatenate([f * e.influence for f, e in terms])
    shares = np.concatenate([abs(f) * e.weights / e.weights.sum() for f, e in terms])
    value = float(sum(f * e.value for f, e in terms))
    influence, sizes = (np.bincount(index, each).astype(float) for each in (errors, shares))
    total = Estimate.linearised(items, value, influence, sizes)
    support = min(total.support, *(sum(m.support for m in s) for s in zip(*pairs, strict=True)))
    unseen = float(sum(f**2 * e.unseen for f, e in terms))
    return clipped(replace(total, support=support, share=False, unseen=unseen))


def _restored(metric: Metric) -> Estimate:
    # A perfect score has no spread, and its doubt is all in its one-sided interval.
    if metric.stderr == 0 and metric.low is not None and metric.high is not None:
        metric = replace(metric, stderr=(metric.high - metric.low) / 1.96)
    return restored(metric)
