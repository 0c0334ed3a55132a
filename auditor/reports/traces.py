"""A probe's score along one rollout's reasoning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stretch:
    label: str
    """Such as "Tokens 1–16" or "Thought 3"."""
    text: str | None
    """Exactly what it covers, or None if that isn't known. Of thoughts, the lens's best guesses."""
    score: float
    above: bool
    """Whether the score is over the threshold."""


@dataclass(frozen=True)
class Trace:
    monitor: str
    layer: int | None
    threshold: float
    stretches: list[Stretch]
    note: str
    """How to read it."""
