"""Pools consecutive steps, so that a figure of thousands shows their course and not their noise.

This is only for the eye. Alerts have their own windows and test.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from auditor.stats.estimate import MIN_ITEMS

MOST_STEPS, SPANS = 300, 100
"""A run of more steps is drawn as about so many means."""


class Tally(NamedTuple):
    """Of one step's values."""

    size: int
    mean: float
    squares: float = 0.0
    """The sum of their squared distances from that mean."""


@dataclass(frozen=True)
class Span:
    first: int
    last: int
    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @property
    def middle(self) -> int:
        return (self.first + self.last) // 2


def divided(steps: Collection[int], width: int) -> list[Sequence[int]]:
    """Into runs of at most `width` steps, as even as can be."""
    count = -(-len(steps) // width)
    return [part.tolist() for part in np.array_split(sorted(steps), count)]


def combined(tallies: Sequence[Tally]) -> Tally | None:
    if not (size := sum(tally.size for tally in tallies)):
        return None
    mean = sum(tally.size * tally.mean for tally in tallies) / size
    return Tally(size, mean, sum(t.squares + t.size * (t.mean - mean) ** 2 for t in tallies))


def pooled(steps: Sequence[int], tallies: Sequence[Tally], of: str) -> Span:
    """The mean of all the values, with its 95% t interval. `of` names them, in the plural."""
    size, mean, squares = combined(tallies) or Tally(0, 0)
    if size < MIN_ITEMS:
        return Span(steps[0], steps[-1], reason=f"Needs {MIN_ITEMS} {of}, and has {size}.")
    half = float(stdtrit(size - 1, 0.975)) * (squares / (size - 1) / size) ** 0.5
    return Span(steps[0], steps[-1], mean, mean - half, mean + half)


def mean_over(steps: Sequence[int], tallies: Sequence[Tally], is_share: bool) -> Span:
    """Of a score that has one value a step."""
    span = pooled(steps, tallies, "steps that have a value")
    if is_share and span.low is not None and span.high is not None:
        return replace(span, low=max(span.low, 0), high=min(span.high, 1))
    return span
