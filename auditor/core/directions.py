"""Says which way a score moved, in the same words everywhere. Its 95% interval decides."""

from typing import Literal

Direction = Literal["higher", "lower", "unclear"]
NO_CLEAR_CHANGE = "no clear change"
_VERBS = {"higher": "rose", "lower": "fell", "unclear": f"shows {NO_CLEAR_CHANGE}"}


def direction(low: float, high: float) -> Direction:
    """Of a change with this interval."""
    return "higher" if low > 0 else "lower" if high < 0 else "unclear"


def moved(low: float, high: float) -> str:
    """To follow a score's name."""
    return _VERBS[direction(low, high)]
