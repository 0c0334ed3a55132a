"""Means over a set of rollouts, where every rollout's stratum is known and only some were read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from auditor.core.records import Floats, Ints
from auditor.stats.estimate import Estimate


@dataclass(frozen=True)
class Frame:
    """Each array has an entry for every rollout, but for `read`."""

    items: Ints
    """Below `size`. Frames that number their items alike can be compared item by item."""
    steps: Ints
    strata: Ints
    """From 0. A step's rollouts were drawn apart in each."""
    read: Ints
    """The places of those that were read, in the order in which their values are given."""
    size: int

    @cached_property
    def weights(self) -> Floats:
        """The share of the frame that each read rollout stands for."""
        found, keys = np.ones(len(self.read)), np.stack([self.strata, self.steps, self.items])
        for depth in (3, 2, 1):  # Like rollouts of its item, then of its step, then of any step.
            groups = np.unique(keys[:depth], axis=1, return_inverse=True)[1].ravel()
            own = groups[self.read]
            found *= np.bincount(groups)[own] / np.bincount(own, found)[own]
        return np.asarray(found / found.sum())

    @property
    def covered(self) -> float:
        """The share of rollouts whose stratum has one that was read."""
        return float(np.isin(self.strata, self.strata[self.read]).mean())

    @cached_property
    def effective_items(self) -> float:
        by_item = np.bincount(self.items[self.read], self.weights)
        return float(1 / (by_item @ by_item))

    @cached_property
    def unseen(self) -> float:
        """Variance that a share can have though the few rollouts read of each stratum agree."""
        whole = np.bincount(self.strata)
        read = np.bincount(self.strata[self.read], minlength=len(whole))
        return float(((whole / whole.sum() / (read + 1)) ** 2 * (1 - read / whole.clip(1))).sum())

    def mean(self, values: Floats) -> tuple[Floats, Floats]:
        """Of `values` [read, columns]: the means, and each item's part of their errors."""
        value = self.weights @ values
        by_stratum, by_item, unread = self._sums
        apart = values - value
        return value, by_item @ apart + unread @ (by_stratum @ apart)

    def share(self, has: Floats) -> Estimate:
        value, errors = self.mean(has[:, None])
        weights = np.bincount(self.items[self.read], self.weights, self.size).astype(float)
        totals = value[0] * weights + errors[:, 0]
        return Estimate(np.arange(self.size), totals, weights, self.size, unseen=self.unseen)

    @cached_property
    def _sums(self) -> tuple[csr_matrix, csr_matrix, csr_matrix]:
        """An item's error is that of its read rollouts, plus their strata's means for as many
        rollouts as it has and they don't stand for. With all read, that second part is zero."""
        strata, count = self.strata[self.read], int(self.strata.max()) + 1
        places, shares = np.arange(len(self.read)), np.bincount(strata, self.weights)
        within = self.weights / shares[strata]
        by_stratum = csr_matrix((within, (strata, places)), (count, len(places)))
        by_item = csr_matrix(
            (self.weights, (self.items[self.read], places)), (self.size, len(places))
        )
        shape, each = (self.size, count), np.full(len(self.items), 1 / len(self.items))
        has = csr_matrix((each, (self.items, self.strata)), shape)
        return (
            by_stratum,
            by_item,
            has - csr_matrix((self.weights, (self.items[self.read], strata)), shape),
        )
