"""An estimate, its interval, and the per-item values behind both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from auditor.core.errors import NotReportable
from auditor.core.records import Floats

Items = NDArray[Any]
MIN_ITEMS = 3
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """The ratio Σtotals / Σweights over items.

    A statistic that isn't such a ratio is linearised into one, so that all share one standard
    error, one interval and one paired comparison.
    """

    items: Items
    totals: Floats
    weights: Floats
    support: int
    share: bool = True
    """Whether the value must lie in [0, 1]."""
    unseen: float = 0.0
    """Variance that the spread between items doesn't show."""

    @classmethod
    def linearised(
        cls, items: Items, value: float, influence: Floats, weights: Floats
    ) -> "Estimate":
        totals = value * weights + influence * weights.sum()
        return cls(items, totals, weights, int((weights > 0).sum()))

    @cached_property
    def value(self) -> float:
        value = float(self.totals.sum() / self.weights.sum())
        return round(min(max(value, 0.0), 1.0) if self.share else value, 14)

    @property
    def by_item(self) -> dict[str, list[float]]:
        """Each one's total and weight."""
        pairs = np.stack([self.totals, self.weights], axis=1).tolist()
        return dict(zip(self.items.tolist(), pairs, strict=True))

    @cached_property
    def influence(self) -> Floats:
        """Each item's contribution to the error."""
        return np.asarray((self.totals - self.value * self.weights) / self.weights.sum())

    @property
    def spread(self) -> float:
        """The variance that shows between items."""
        return float(self.influence @ self.influence)

    @property
    def stderr(self) -> float:
        stderr = float(np.sqrt(self.spread + self.unseen))
        return stderr if stderr > _ROUNDING else 0.0

    @property
    def effective_items(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval, widened for few items or for a few that carry most of the weight."""
        value = self.value
        leverage = self.weights / self.weights.sum()
        t = float(stdtrit(max(self.effective_items - 1, 1), 0.975))
        variance = float((self.influence**2 / np.maximum(1 - leverage, _ROUNDING)).sum())
        variance += self.unseen
        if self.share and value in (0, 1):
            bound = least_share(self.effective_items)
            return (bound, 1.0) if value else (0.0, 1 - bound)
        if not self.stderr:
            return value, value
        if not self.share:
            return value - t * variance**0.5, value + t * variance**0.5
        # Wilson's interval, at the number of independent trials that would give this variance.
        k = t**2 * variance / (value * (1 - value))
        centre = (value + k / 2) / (1 + k)
        half = (k * value * (1 - value) + k**2 / 4) ** 0.5 / (1 + k)
        return centre - half, centre + half

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from another estimate on the same items, paired."""
        if not np.array_equal(self.items, other.items):
            raise ValueError("A paired difference needs the same items on both sides.")
        influence = self.influence - other.influence
        weights = self.weights / self.weights.sum() + other.weights / other.weights.sum()
        paired = self.linearised(self.items, self.value - other.value, influence, weights)
        unseen = self.unseen + other.unseen
        return replace(paired, support=self.support, share=False, unseen=unseen)

    def among(self, items: Items) -> "Estimate":
        """The same, with no weight on the rest of these sorted items, which include its own."""
        index = np.searchsorted(items, self.items)
        totals, weights = (
            np.bincount(index, x, len(items)).astype(float) for x in (self.totals, self.weights)
        )
        return replace(self, items=items, totals=totals, weights=weights)

    def widened(self, by: float) -> "Estimate":
        """With the variance between items counted 1 + `by` times."""
        return replace(self, unseen=self.unseen + by * self.spread)


def least_share(items: float) -> float:
    """The lower 95% bound of a share that showed no exception, with each item as one trial."""
    return float(0.025 ** (1 / items))


def mean(
    items: Items, values: NDArray[Any], share: bool = True, weights: Floats | None = None
) -> Estimate:
    """The mean over rollouts, with an error that respects their grouping by item.

    In a sample, `weights` say how many rollouts each one stands for.
    """
    if (found := sums(items, values, share, weights)).support < MIN_ITEMS:
        raise NotReportable(f"Needs {MIN_ITEMS} items, and has {found.support}.")
    return found


def sums(
    items: Items, values: NDArray[Any], share: bool = True, weights: Floats | None = None
) -> Estimate:
    """As `mean`, however few the items are. Only for pooling with others."""
    names, index = np.unique(items, return_inverse=True)
    totals = np.bincount(index, values * or_ones(weights, items)).astype(float)
    return Estimate(names, totals, np.bincount(index, weights).astype(float), len(names), share)


def or_ones(weights: Floats | None, items: Items) -> Floats:
    return np.ones(len(items)) if weights is None else weights
