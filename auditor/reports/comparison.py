"""Two audits side by side: each score's difference, paired by item."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from auditor.series import Series


@dataclass(frozen=True)
class Side:
    run: str
    step: int
    audit: int
    source: str


@dataclass(frozen=True)
class Difference:
    """`after` − `before` with its 95% interval, all on the items that were compared."""

    series: Series
    name: str
    before: float
    after: float
    difference: float
    low: float
    high: float
    items: int
    paired: bool
    direction: Literal["higher", "lower", "unclear"]
    """`unclear` if the interval includes 0."""
    worse: bool | None
    """None if the direction is unclear, or neither direction is the bad one."""
    reading: str


@dataclass(frozen=True)
class NotCompared:
    series: Series
    name: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    differences: list[Difference]
    not_compared: list[NotCompared]
    notes: list[str]
    """What to know before reading any difference."""


def compare(db: Connection, a: int, b: int) -> Comparison:
    """From audit `a` to audit `b`. Raises InputError, with the reason, if nothing is comparable."""
    raise NotImplementedError
