"""Pools consecutive steps, so that a figure of thousands shows their course and not their noise.

This is only for the eye. Alerts have their own windows and test.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from auditor.stats.estimate import MIN_ITEMS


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


def pooled(steps: Sequence[int], tallies: Sequence[Tally], of: str) -> Span:
    """The mean of all the values, with its 95% t interval. `of` names them, in the plural."""
    if (size := sum(tally.size for tally in tallies)) < MIN_ITEMS:
        return Span(steps[0], steps[-1], reason=f"Needs {MIN_ITEMS} {of}, and has {size}.")
    mean = sum(tally.size * tally.mean for tally in tallies) / size
    squares = sum(tally.squares + tally.size * (tally.mean - mean) ** 2 for tally in tallies)
    half = float(stdtrit(size - 1, 0.975)) * (squares / (size - 1) / size) ** 0.5
    return Span(steps[0], steps[-1], mean, mean - half, mean + half)
