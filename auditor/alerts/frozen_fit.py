"""When the frozen fit of a monitor gives way to a later one.

A run in which a hack emerges has next to nothing to learn from at its start, so a poor fit must be
replaced. But a fit that has stopped working must not be, as that is the very thing to alert on.
"""

from collections.abc import Sequence

import numpy as np

from auditor.core.records import Metric

TRIAL_STEPS = 20
"""A fit is judged by its own step and so many after it."""
_SURE = 2.5 * 12**-0.5
"""Over the root of the items: how far above a half an AUROC must be to show that a fit works."""
_SLIP = 0.1


def gives_way(record: Sequence[Metric], now: Metric, refit: Metric, enough: int) -> bool:
    """From AUROCs: the frozen fit's from its own step on, its one `now`, and the refit's."""
    level = _level(record)
    if level is not None and (now.value or 0) < level - _SLIP:
        return False
    is_larger = record[0].support < enough and refit.support >= 2 * record[0].support
    return is_larger or (level is None and _level([refit]) is not None)


def _level(record: Sequence[Metric]) -> float | None:
    """Its mean over the opening stretch that best shows it to beat chance, if any does."""
    scored = [(metric.value, metric.support) for metric in record if metric.value is not None]
    if not scored:
        return None
    values, supports = np.array(scored, dtype=float).T
    means = (values * supports).cumsum() / supports.cumsum()
    bounds = means - _SURE / supports.cumsum() ** 0.5
    return float(means[bounds.argmax()]) if bounds.max() > 0.5 else None
