"""Where a trained monitor's scores become flags, and how much of that is luck."""

from collections.abc import Iterable, Iterator

import numpy as np

from auditor.core.records import Bools, Floats
from auditor.stats.estimate import Items

_REPLICATES = 40


def best(scores: Floats, target: Bools, exposed: Bools) -> float:
    """The cut that maximises TPR × TNR, with TNR the geometric mean over the arms."""
    return next(_cuts(scores, target, exposed, [np.ones(len(scores))]))


def resampled(items: Items, scores: Floats, target: Bools, exposed: Bools) -> list[float]:
    """The best cut of each of some bootstrap samples of the items."""
    names, index = np.unique(items, return_inverse=True)
    shares = np.full(len(names), 1 / len(names))
    copies = np.random.default_rng(0).multinomial(len(names), shares, _REPLICATES)
    return list(_cuts(scores, target, exposed, (own[index] for own in copies)))


def _cuts(
    scores: Floats, target: Bools, exposed: Bools, weightings: Iterable[Floats]
) -> Iterator[float]:
    values, rank = np.unique(scores, return_inverse=True)
    for weights in weightings:
        held = np.bincount(rank, weights) > 0
        own = values[held]
        positives, *negatives = (
            np.bincount(rank, weights * rows)[held].cumsum()
            for rows in (target, ~exposed, exposed & ~target)
        )
        cleared = [below / below[-1] for below in negatives if below[-1]]
        tnr = np.prod(cleared, axis=0) ** (1 / max(len(cleared), 1))
        tpr = 1 - positives / max(positives[-1], 1)
        yield float(np.append((own[:-1] + own[1:]) / 2, own[-1] + 1)[np.argmax(tpr * tnr)])
