"""Rounds a value and its interval, in the same way everywhere.

Two decimals are the rule. More are given where two would put a number on a mark that it isn't at:
1.00 for 0.996, or a bound of 0.10 for one that is just short of a verdict's 0.1.
"""

from collections.abc import Collection
from dataclasses import dataclass

_MOST_DIGITS = 4
_NOISE = 1e-9


@dataclass(frozen=True)
class Rounded:
    value: str
    low: str
    high: str

    @property
    def interval(self) -> str:
        return f"[{self.low}, {self.high}]"

    def __str__(self) -> str:
        return f"{self.value} {self.interval}"


def rounded(
    value: float, low: float, high: float, bars: Collection[float] = (), digits: int = 2
) -> Rounded:
    # An upper bound may be rounded up to 1, and a lower one down to 0: that excludes nothing.
    marked = (value, [0, 1]), (low, [*bars, 1, 0] if low < 0 else [*bars, 1]), (high, [*bars, 0])
    while digits < _MOST_DIGITS and (
        any(_lands(number, marks, digits) for number, marks in marked)
        or (high - low > _NOISE and round(low, digits) == round(high, digits))
    ):
        digits += 1
    shown = [_beside(number, marks, digits) for number, marks in marked]
    if low <= value <= high:
        shown[0] = min(max(shown[:2]), shown[2])
    return Rounded(*(f"{number:.{digits}f}" for number in shown))


def alone(value: float) -> str:
    """A share that has no interval."""
    return rounded(value, value, value).value


def counted(count: int, noun: str) -> str:
    """Such as "1 item" or "1,200 items"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _lands(number: float, marks: Collection[float], digits: int) -> bool:
    return any(round(number, digits) == mark and abs(number - mark) > _NOISE for mark in marks)


def _beside(number: float, marks: Collection[float], digits: int) -> float:
    """Even at the most digits, it stays on its own side of a mark."""
    near = round(number, digits) + 0.0  # The sum has no negative zero.
    if _lands(number, marks, digits):
        return near + (1 if number > near else -1) / 10.0**digits
    return near
