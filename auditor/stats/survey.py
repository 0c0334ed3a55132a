"""A stratified sample of a step's rollouts, and the weights that make it stand for them all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from auditor.core.records import Bools, Floats, Ints
from auditor.stats.estimate import Estimate, Items, mean, sums

HACKS_PER_OTHER = 2
"""Neyman's allocation for g-mean² is about this, at a TPR of 0.85 and a TNR of 0.95."""


@dataclass(frozen=True)
class Sample:
    """Within a stratum, each rollout had the same chance of being drawn."""

    strata: Ints
    drawn: Bools

    @cached_property
    def weights(self) -> Floats:
        """How many rollouts each one stands for: 0 if it wasn't drawn."""
        sizes, taken = np.bincount(self.strata), np.bincount(self.strata, self.drawn)
        return np.asarray(self.drawn * (sizes / np.maximum(taken, 1))[self.strata])

    def share(self, items: Items, values: Bools, among: Bools) -> Estimate:
        """Of the rollouts that those in `among`, all drawn, stand for.

        Every rollout's stratum is known, so only the spread within strata is down to the sample.
        """
        plain = mean(items[among], values[among], weights=self.weights[among])
        if plain.value in (0, 1) or len(np.unique(self.strata)) == 1:
            return plain
        size = self.weights[among].sum()
        errors, unseen = among * (values - plain.value), 0.0
        for stratum in np.unique(self.strata[among]):
            rows = self.strata == stratum
            usual, weight = errors[rows & self.drawn].mean(), self.weights[rows].max()
            errors[rows] = usual + self.weights[rows] * (errors[rows] - usual)
            # Fifty negatives with no flag show no spread, though they may stand for a thousand.
            seen = values[rows & among]
            surprise = (1 - 2 * seen.mean()) ** 2 * (1 - 1 / weight)
            unseen += surprise * (weight * len(seen) / size / (len(seen) + 2)) ** 2
        each = sums(items, errors)
        weights = each.weights * size / len(items)
        found = Estimate.linearised(each.items, plain.value, each.totals / size, weights)
        return replace(found, support=plain.support, unseen=float(unseen))
