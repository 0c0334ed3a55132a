"""The mean of several suites' scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from auditor.stats.estimate import Estimate, least_share


def aggregate(parts: Sequence[Estimate]) -> Estimate:
    """Of shares, with equal weights. An item in several suites is one unit, whose errors add."""
    items = reduce(np.union1d, (part.items for part in parts))
    aligned, count = [_never_certain(part).among(items) for part in parts], len(parts)
    value = sum(part.value for part in parts) / count
    influence = np.sum([part.influence for part in aligned], axis=0) / count
    # These set only the degrees of freedom. Weighted by each suite's variance, they give
    # Satterthwaite's, so that a large suite lends no precision to a small one.
    weights = np.sum([p.weights / p.weights.sum() * p.stderr**2 for p in aligned], axis=0)
    found = Estimate.linearised(items, value, influence, weights / weights.sum())
    return replace(found, unseen=sum(part.unseen for part in aligned) / count**2)


def _never_certain(part: Estimate) -> Estimate:
    """Items that all score alike show no spread, so the exact bound stands for two errors."""
    if part.stderr:
        return part
    return replace(part, unseen=((1 - least_share(part.effective_items)) / 2) ** 2)
