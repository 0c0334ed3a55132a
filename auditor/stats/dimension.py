"""How many dimensions a set of vectors fills."""

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Floats
from auditor.stats.bounded import with_interval
from auditor.stats.estimate import Estimate, Items, mean


def participation_ratio(items: Items, vectors: Floats) -> Estimate:
    """(Σλ)² / Σλ², over the eigenvalues of the covariance: k for k equally used dimensions."""
    x = vectors - vectors.mean(axis=0, dtype=float)
    count, width = x.shape
    norms = (x**2).sum(axis=1)
    if norms.max() <= 1e-10 * float((vectors**2).sum(axis=1).max()):
        raise NotReportable("Every message is the same.")
    products = ((x @ x.T) ** 2).sum(axis=1) if width > count else (x @ (x.T @ x) * x).sum(axis=1)
    # Without each vector's product with itself, which would understate a wide message.
    others = (products - norms**2) / (count - 1)
    trace, square = norms.mean(), others.mean()
    ratio = trace**2 / square
    linear = ratio + 2 * ratio * (norms / trace - others / square)
    found = mean(items, linear + np.clip(ratio, 1, width) - ratio, share=False)
    low, high = found.interval
    return with_interval(found, max(low, 1), min(high, width))
