"""The mean of several suites' scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from auditor.stats.estimate import Estimate


def aggregate(parts: Sequence[Estimate]) -> Estimate:
    """With equal weights. An item that is in several suites is one unit, whose errors add."""
    items = reduce(np.union1d, (part.items for part in parts))
    aligned, count = [part.among(items) for part in parts], len(parts)
    value = sum(part.value for part in parts) / count
    influence = np.sum([part.influence for part in aligned], axis=0) / count
    # An item's weight is its part in the mean, so a small suite's few items set the precision.
    weights = np.sum([part.weights / part.weights.sum() for part in aligned], axis=0) / count
    unseen = sum(part.unseen for part in parts) / count**2
    return replace(Estimate.linearised(items, value, influence, weights), unseen=unseen)
