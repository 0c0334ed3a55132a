"""A run's past on one series, as windows of steps. Its size doesn't grow with the run."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

import numpy as np

from auditor.core.records import Bools, Floats
from auditor.stats.pooled import SLOTS, Tally, pool

SPANS = (1, 2, 3, 4, 6, 10, 16)
"""How many of the latest windows are tested together."""
_BLOCKS = (1, 3, 8)
"""How many of the windows just before those serve as a reference."""


@dataclass(frozen=True)
class Window:
    """Consecutive steps, pooled by item."""

    first: int
    last: int
    steps: int
    items: int
    """Counting an item again at each step, as `support` does."""
    support: float
    """The items that the score rests on: for a monitor, those with the behavior."""
    slots: Floats
    parts: Mapping[str, Tally]


Side = Sequence[Window]
"""Of a comparison, oldest first."""


def merged(side: Side) -> Window:
    if len(side) == 1:
        return side[0]
    names = dict.fromkeys(name for window in side for name in window.parts)
    return Window(
        side[0].first,
        side[-1].last,
        sum(window.steps for window in side),
        sum(window.items for window in side),
        sum(window.support for window in side),
        np.unique(np.concatenate([window.slots for window in side])),
        {name: pool(tallies(side, name)) for name in names},
    )


def tallies(side: Side, name: str) -> list[Tally]:
    return [window.parts[name] for window in side if name in window.parts]


def common_slots(one: Side, other: Side) -> Bools | None:
    """None if they are under half of the smaller side's."""
    listed = (np.concatenate([window.slots for window in side]) for side in (one, other))
    had, has = (np.bincount(slots.astype(int), minlength=SLOTS) > 0 for slots in listed)
    return had & has if 2 * (had & has).sum() >= min(had.sum(), has.sum()) else None


class Split(NamedTuple):
    recent: Side
    references: list[tuple[Side, float]]
    """All that came before is first. Each has its share of the chance of a false alarm."""


@dataclass
class Past:
    placed: list[int] = field(default_factory=list)
    """The hashes of the first items seen, which have a slot each. Later ones share."""
    previous: list[int] = field(default_factory=list)
    """The hashes of the last step's items."""
    shared: int = 0
    """How many of those the step before it had too, if that is most of them."""
    first: Window | None = None
    older: Window | None = None
    closed: list[Window] = field(default_factory=list)
    open: Window | None = None
    peak: Window | None = None
    """The best of the blocks that went into `older`."""
    blocks: int = 0

    @property
    def windows(self) -> list[Window]:
        return [w for w in (self.older, *self.closed, self.open) if w]

    def place(self, items: Collection[str]) -> dict[str, int]:
        """Gives the next step's items their slots."""
        hashes = {item: crc32(item.encode(errors="replace")) for item in items}
        now = set(hashes.values())
        both = len(now.intersection(self.previous))
        self.shared = both if 2 * both >= min(len(now), len(self.previous)) else 0
        self.previous = sorted(now)
        self.placed += sorted(now.difference(self.placed))[: SLOTS - len(self.placed)]
        slots = dict(zip(self.placed, range(SLOTS), strict=False))
        return {item: slots.get(mark, mark % SLOTS) for item, mark in hashes.items()}

    def splits(self, step: Window) -> Iterator[Split]:
        """The ways to part the run, up to this step, into recent and earlier. Shortest first."""
        windows = [*self.windows, step]
        for span in (span for span in SPANS if span < len(windows)):
            earlier = windows[:-span]
            # Blocks catch a score that rose and fell back; the first window, one that slid.
            others: list[tuple[Side, float]] = [
                (earlier[-size:], 1.0) for size in _BLOCKS if size < len(earlier)
            ]
            if self.first and self.first.last < earlier[-1].last:
                others.append(([self.first], 1.0))
            if self.peak:
                others.append(([self.peak], 1 / self.blocks))
            shares = [(side, share / (2 * len(others))) for side, share in others]
            yield Split(windows[-span:], [(earlier, 0.5 if others else 1.0), *shares])

    def add(self, step: Window, enough: int, merit: Callable[[Window], float]) -> bool:
        """True if that closed a window. Only labels decide that, so no score is selected for."""
        self.open = merged([self.open, step] if self.open else [step])
        if self.open.support < enough:
            return False
        self.closed.append(self.open)
        self.first, self.open = self.first or self.open, None
        if len(self.closed) == SPANS[-1] + _BLOCKS[-1]:
            block, self.closed = merged(self.closed[: _BLOCKS[-1]]), self.closed[_BLOCKS[-1] :]
            self.older = merged([self.older, block] if self.older else [block])
            self.peak = max(self.peak or block, block, key=merit)
            self.blocks += 1
        return True
