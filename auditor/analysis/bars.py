"""Rounds a metric as its unit asks, and never onto one of its bars."""

import math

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


def of_metric(metric: Metric) -> Rounded:
    """Of one that is reportable."""
    return of_values(metric.metric, metric.value, metric.low, metric.high)


def of_values(metric: str, value: float | None, low: float | None, high: float | None) -> Rounded:
    assert value is not None
    assert low is not None
    assert high is not None
    numbers, spec = (value, low, high), spec_of(metric)
    if spec.unit == "whole":
        kind = _Exact if low == high else Rounded
        return kind(*(_count(number, 0) for number in numbers))
    if spec.unit == "count":
        return Rounded(*(_count(number, 0 if value >= 20 else 1) for number in numbers))
    if spec.unit == "seconds":
        digits = max(0, 1 - math.floor(math.log10(abs(value) or 1)))
        return Rounded(*(f"{number:,.{digits}f}" for number in numbers))
    return rounded(*numbers, spec.bars)


def _count(number: float, digits: int) -> str:
    if 0 < number < 0.05:
        return f"{number:.1g}"
    return f"{number:,.{digits}f}".removesuffix(".0")
