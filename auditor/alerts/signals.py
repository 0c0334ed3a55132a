"""What the test reads from windows, and how far and how surely it must have fallen."""

from dataclasses import dataclass, replace

from scipy.special import ndtri

from auditor.alerts.windows import SPANS, Side, Window, tallies
from auditor.stats.change import Change
from auditor.stats.estimate import Estimate
from auditor.stats.pooled import pool, pooled_estimate

POWER = 0.8
FEWEST = 5
"""The items of each class that a side needs, whatever else it has."""
TELLING_MOVES = 6
"""The moves between windows after which a run's wobble is taken as known."""
_SHOWN = 0.025 / 0.08
"""The share of `least` that a loss must be shown to exceed."""
_PATIENCE = 20
"""The first so many looks get half of alpha."""


@dataclass(frozen=True)
class Signal:
    """A product of ratios that windows hold, such as TPR × TNR."""

    parts: tuple[str, ...]
    worse: int
    """The sign of a change for the worse."""

    @property
    def name(self) -> str:
        return " × ".join(self.parts)

    def value(self, side: Side) -> float | None:
        found = 1.0
        for part in self.parts:
            total = weight = 0.0
            for window in side:
                if tally := window.parts.get(part):
                    total, weight = total + tally.total, weight + tally.weight
            if not weight:
                return None
            found *= total / weight
        return found

    def estimate(self, side: Side) -> Estimate:
        """The side must have a `value`."""
        return pooled_estimate([pool(tallies(side, part)) for part in self.parts])

    def is_in(self, window: Window) -> bool:
        return any(part in window.parts for part in self.parts)

    def visits(self, side: Side) -> float:
        """The items behind its scarcest part."""
        return min(sum(tally.visits for tally in tallies(side, part)) for part in self.parts)

    def can_compare(self, side: Side, enough: int = 0) -> bool:
        def suffices(windows: Side) -> bool:
            return sum(w.items for w in windows) >= enough and self.visits(windows) >= FEWEST

        return suffices(side[:1]) or suffices(side)  # One window nearly always does.


@dataclass(frozen=True)
class Bar:
    """What counts as a fall."""

    least: float
    limit: float | None = None
    """If given, the score must also have crossed this, and it recovers by crossing back."""

    @property
    def shown(self) -> float:
        return self.least * _SHOWN

    def is_met(self, worse: int, before: float, after: float) -> bool:
        crossed = self.limit is None or worse * before <= worse * self.limit < worse * after
        return crossed and worse * (after - before) >= self.least - 1e-12

    def detectable(self, change: Change, alpha: float) -> float:
        """The smallest true loss that would be caught with probability `POWER`."""
        bar = max(self.least, self.shown + change.margin(alpha))
        return bar + float(ndtri(POWER)) * change.stderr

    def is_clear(self, worse: int, change: Change, depth: float = 0) -> bool:
        """`depth` is that of a fall from which the score is coming back."""
        if self.limit is not None:
            return worse * change.after + change.margin(0.025) < worse * self.limit
        loss = worse * change.difference
        by_chance = min(max(self.least, depth / 4), change.margin(0.025))
        return loss < max(self.least / 2, by_chance)


def spent(alpha: float, look: int) -> float:
    """The chance of a false alarm at one look. Over any number of looks, these sum to `alpha`."""
    return alpha * _PATIENCE / ((look + _PATIENCE - 1) * (look + _PATIENCE))


def detectable_at(look: int, first: Change, bar: Bar, alpha: float) -> float:
    """The smallest drop caught at once, if each step is a window like the two of the first look."""
    each = first.stderr**2 / 2 + bar.shown**2 * (look <= TELLING_MOVES)
    change = replace(first, stderr=(each * (1 + 1 / look)) ** 0.5)
    share = (1 if look == 1 else 0.5) / sum(span <= look for span in SPANS)
    return bar.detectable(change, spent(alpha, look) * share)
