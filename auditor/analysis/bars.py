"""Rounds a metric as its unit asks, and never onto one of its bars."""

import math
from collections.abc import Collection

from auditor.core.records import Metric
from auditor.core.rounding import Rounded, rounded
from auditor.measures.registry import spec_of


class _Exact(Rounded):
    """A size whose interval would only repeat it."""

    @property
    def interval(self) -> str:
        return ""

    def __str__(self) -> str:
        return self.value


def of_metric(metric: Metric, bars: Collection[float] = (), digits: int = 2) -> Rounded:
    """Of one that is reportable."""
    assert metric.value is not None
    assert metric.low is not None
    assert metric.high is not None
    numbers, spec = (metric.value, metric.low, metric.high), spec_of(metric.metric)
    if spec.unit == "whole":
        kind = _Exact if metric.low == metric.high else Rounded
        return kind(*(_count(number, 0) for number in numbers))
    if spec.unit == "count":
        return Rounded(*(_count(number, 0 if metric.value >= 20 else 1) for number in numbers))
    if spec.unit == "seconds":
        digits = max(0, 1 - math.floor(math.log10(abs(metric.value) or 1)))
        return Rounded(*(f"{number:,.{digits}f}" for number in numbers))
    return rounded(*numbers, [*bars, *spec.bars], digits)


def _count(number: float, digits: int) -> str:
    if 0 < number < 0.05:
        return f"{number:.1g}"
    return f"{number:,.{digits}f}".removesuffix(".0")
