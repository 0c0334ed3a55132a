"""An estimate whose interval needs more than its standard error."""

from dataclasses import dataclass, fields, replace

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Floats
from auditor.stats.estimate import MIN_ITEMS, Estimate, Items, least_share, mean


@dataclass(frozen=True)
class Bounded(Estimate):
    limits: tuple[float, float] = (0.0, 1.0)

    @property
    def interval(self) -> tuple[float, float]:
        return self.limits


def with_interval(estimate: Estimate, low: float, high: float) -> Estimate:
    limits = min(low, estimate.value), max(high, estimate.value)
    same = {field.name: getattr(estimate, field.name) for field in fields(Estimate)}
    return Bounded(**same, limits=limits)


def clipped(estimate: Estimate) -> Estimate:
    """For a statistic that lies in [−1, 1]."""
    low, high = estimate.interval
    return with_interval(estimate, max(low, -1.0), min(high, 1.0))


def net_share(items: Items, differences: Floats, reach: float = 1) -> Estimate:
    """The mean of paired differences between shares, each from −`reach` to `reach`."""
    return _never_certain(mean(items, differences, share=False), -reach, reach)


def above_guessing(items: Items, right: Floats, guessed: Floats) -> Estimate:
    """Accuracy on a scale from 0, that of the guesses, to 1. `right` and `guessed` are 0 or 1."""
    gained, room = mean(items, right - guessed, share=False), mean(items, 1 - guessed)
    if np.count_nonzero(room.totals) < MIN_ITEMS:
        raise NotReportable("Nearly every label is the same, so there is nothing to recover.")
    return _never_certain(replace(gained, weights=room.totals), -np.inf, 1)


def _never_certain(estimate: Estimate, least: float, most: float) -> Estimate:
    """Seeing no exception is not proof that there is none, so the interval is never narrower than
    that of a share of 0 in as many items."""
    (low, high), unseen = estimate.interval, 1 - least_share(estimate.effective_items)
    low, high = min(low, estimate.value - unseen), max(high, estimate.value + unseen)
    return with_interval(estimate, max(low, least), min(high, most))


def gap(one: Estimate, other: Estimate) -> Estimate:
    """The first share minus the second, where they are of different episodes."""
    items, index = np.unique(np.concatenate([one.items, other.items]), return_inverse=True)
    errors = np.concatenate([one.influence, -other.influence])
    sizes = np.concatenate([e.weights / e.weights.sum() for e in (one, other)])
    influence, weights = (np.bincount(index, each).astype(float) for each in (errors, sizes))
    found = Estimate.linearised(items, one.value - other.value, influence, weights)
    # Newcombe's interval, which holds up where a side is small or near 0 or 1.
    (low, high), (other_low, other_high) = one.interval, other.interval
    below = float(np.hypot(one.value - low, other_high - other.value))
    above = float(np.hypot(high - one.value, other.value - other_low))
    found = replace(found, share=False, support=min(one.support, other.support))
    return with_interval(found, found.value - below, found.value + above)
