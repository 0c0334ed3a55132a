"""Tests whether an estimate has moved between two audits."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Metric
from auditor.stats.estimate import Estimate, least_share


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    stderr: float
    """Of the difference."""
    degrees: float
    items: int
    paired: bool
    of_shares: bool = False

    @property
    def difference(self) -> float:
        return round(self.after - self.before, 12)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = self.difference - self.margin(0.025), self.difference + self.margin(0.025)
        if not self.of_shares:
            return low, high
        if self.stderr < 1e-12 or {self.before, self.after} <= {0, 1}:
            unseen, centre = 1 - least_share(self.degrees + 1), self.difference
            low = min(low, centre - unseen * (1 + centre))
            high = max(high, centre + unseen * (1 - centre))
        return max(low, -1.0), min(high, 1.0)

    def margin(self, alpha: float) -> float:
        """How far the difference must be from 0 to pass a one-sided t test at this level."""
        return -float(stdtrit(self.degrees, alpha)) * self.stderr


def change(before: Metric, after: Metric, min_items: int) -> Change:
    """Paired on the shared items if most are shared, and otherwise on all that each side has."""
    sides = restored(before), restored(after)
    shared = np.intersect1d(sides[0].items, sides[1].items)
    fewest = min(len(side.items) for side in sides)
    if fewest < min_items:
        raise NotReportable(f"A comparison needs {min_items} items, and has {fewest}.")
    masks = [np.isin(side.items, shared) for side in sides]
    paired = len(shared) >= max(min_items, fewest / 2) and all(
        side.weights[mask].sum() > 0 for side, mask in zip(sides, masks, strict=True)
    )
    first, second = map(_on, sides, masks) if paired else sides
    found = between(first, second, paired)
    return replace(
        found, of_shares=found.of_shares and all(m.low != m.high for m in (before, after))
    )


def between(first: Estimate, second: Estimate, paired: bool) -> Change:
    """On all the items that each has."""
    # An item that only one side has contributes its own error, and a shared one the difference.
    _, index = np.unique(np.concatenate([first.items, second.items]), return_inverse=True)
    errors = np.bincount(index, np.concatenate([first.influence, -second.influence]))
    stderr = float(np.sqrt(errors @ errors + first.unseen + second.unseen))
    degrees = max(min(first.effective_items, second.effective_items) - 1, 1)
    # An item without weight, such as one that the hint never moves, is no evidence.
    weighed = [side.items[side.weights > 0] for side in (first, second)]
    items = len(np.union1d(*weighed)) if paired else min(map(len, weighed))
    of_shares = first.share and second.share
    return Change(first.value, second.value, stderr, degrees, items, paired, of_shares)


def restored(metric: Metric) -> Estimate:
    """The estimate that a stored metric came from."""
    if metric.low is None or metric.high is None or metric.stderr is None:
        raise NotReportable(metric.reason)
    totals, weights = np.array(list(metric.per_item.values()), dtype=float).T
    share = 0 <= metric.low <= metric.high <= 1
    bare = Estimate(np.array(list(metric.per_item)), totals, weights, metric.support, share)
    return replace(bare, unseen=max(metric.stderr**2 - bare.spread, 0))


def _on(estimate: Estimate, kept: Bools) -> Estimate:
    weights = estimate.weights[kept]
    unseen = estimate.unseen * float(estimate.weights.sum() / weights.sum())
    items, totals = estimate.items[kept], estimate.totals[kept]
    return replace(estimate, items=items, totals=totals, weights=weights, unseen=unseen)
