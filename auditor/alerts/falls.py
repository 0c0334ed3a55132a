"""The test: has a score fallen from the run's own past, and has it come back?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from auditor.alerts.signals import TELLING_MOVES, Bar, Signal, spent
from auditor.alerts.windows import SPANS, Past, Side, Split, Window, common_slots, merged, tallies
from auditor.stats.pooled import PooledChange, pool, pooled_change
from auditor.stats.wobble import Move, wobble

_MOVES = _TRAIL = 64
_PLAUSIBLE = 4
"""A start is as plausible as the likeliest if its squared z score is within this of that one's."""
_Trail = list[tuple[int, float, float]]
"""The last steps that had a value, each with that and its items."""


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    change: PooledChange
    alpha: float = 0.025
    """The level at which it was tested."""


@dataclass
class Fall:
    reference: Window
    """It stays as it was, or else the bad steps would become the norm."""
    since: int
    """The first step that may belong to the fall."""
    found: int
    wobble: float
    lost: float
    """Summed over the looks since, so that the mean is how far it fell."""
    looks: int = 1
    stands_alone: bool = False
    """Set by the caller, if the monitor's other fit can't speak against it."""
    is_harmless: bool = False
    """Set by the caller, if only a frozen threshold has gone stale."""


@dataclass
class _Memory:
    bar: Bar = field(default_factory=lambda: Bar(0))
    """As at its last look."""
    looks: int = 0
    moves: list[Move] = field(default_factory=list)
    trail: _Trail = field(default_factory=list)
    fall: Fall | None = None
    recovered: int = -1
    """Windows that begin before this step are not tested again."""

    def wobble(self, recent: Side) -> float:
        """From before these windows, if there was enough of a run by then to tell."""
        moves = [move for move in self.moves if move.until < recent[0].first]
        if len(moves) >= TELLING_MOVES:
            return wobble(moves, self.bar.least / 2)
        moves += [move for move in self.moves if move.until > recent[0].last]
        # Until the wobble is known, one step alone must clear a higher bar.
        return max(wobble(moves, self.bar.least / 2), self.bar.shown**2 * (len(recent) == 1))


@dataclass
class Track:
    """One monitor's scores, or one other series, under one set of settings."""

    past: Past = field(default_factory=Past)
    memories: dict[str, _Memory] = field(default_factory=dict)
    unscored: float = 0
    """The items since the last score, at steps that had enough of them for one."""
    gaps: tuple[int, int] = (0, 0)
    """The steps since the last score, and the most that there have been between two."""
    opened: int | None = None
    """The step of its first audit."""
    steps: list[int] = field(default_factory=list)
    """The last ones."""
    lately: list[float] = field(default_factory=list)
    """The support of its last few steps."""
    guesses: bool = False
    """Whether the monitor has been shown to be no better than a coin, and still scores so."""

    def has_lost_score(self, enough: int) -> bool:
        """A monitor that is run on every fifth step hasn't, once that is its habit."""
        return self.unscored >= enough and self.gaps[0] > 2 * self.gaps[1]

    def fall(self, signal: Signal) -> Fall | None:
        return self._memory(signal).fall

    def has_recovered(self, signal: Signal, step: Window) -> bool:
        return self._memory(signal).recovered == step.last

    def look(
        self, signal: Signal, bar: Bar, step: Window, alpha: float, enough: int
    ) -> Comparison | None:
        """Begins or ends the signal's fall, and gives the comparison that says most about it.

        None if there is too little to compare.
        """
        memory, splits = self._memory(signal), list(self.past.splits(step))
        memory.bar = bar
        if (value := signal.value([step])) is not None:
            memory.trail = [*memory.trail[1 - _TRAIL :], (step.last, value, signal.visits([step]))]
        if memory.fall:
            return self._look_for_recovery(signal, bar, splits, alpha, enough, memory.fall)
        splits = [s for s in splits if s.recent[0].first >= memory.recovered] or splits[:1]
        splits = [s for s in splits if signal.can_compare(s.recent, enough)]
        splits = [s for s in splits if signal.can_compare(s.references[0][0], enough)]
        if not splits:
            return None
        memory.looks += 1
        level = spent(alpha, memory.looks) / len(splits)
        # Most references are ruled out by their value alone, unless pairing would change it.
        sizes = {len(window.slots) for window in (*self.past.windows, step)}
        is_uneven = bool(self.past.shared) and len(sizes) > 1
        suspects = [
            replace(found, alpha=level * share)
            for split in splits
            for found, share in self._suspects(signal, bar, split, enough, is_uneven)
        ]
        losses = [(signal.worse * found.change.difference, found) for found in suspects]
        if shown := [c for loss, c in losses if loss - bar.shown > c.change.margin(c.alpha)]:
            best = max(shown, key=_fit)
            self.begin_fall(signal, best, self._since(signal, best, memory.trail))
            return best
        latest = _latest([split.recent for split in splits], enough)
        before, share = next(split.references[0] for split in splits if split.recent is latest)
        found = self.compare(signal, before, latest)
        return found and replace(found, alpha=level * share)

    def begin_fall(self, signal: Signal, found: Comparison, since: int) -> None:
        memory, loss = self._memory(signal), signal.worse * found.change.difference
        step, usual = found.after[-1].last, memory.wobble(found.after)
        memory.fall = Fall(merged(found.before), since, step, usual, loss)

    def compare(
        self, signal: Signal, before: Side, after: Side, wobble: float | None = None
    ) -> Comparison | None:
        """If the run keeps to fixed items, on those that both sides have."""
        before, after = (list(filter(signal.is_in, side)) for side in (before, after))
        found = [[tallies(side, part) for part in signal.parts] for side in (before, after)]
        if not all(own for side in found for own in side):
            return None
        among = common_slots(before, after) if self.past.shared else None
        first, second = ([pool(own, among) for own in side] for side in found)
        if not all(tally.weight > 0 for tally in (*first, *second)):
            return None
        if wobble is None:
            wobble = self._memory(signal).wobble(after)
        change = pooled_change(first, second, signal.worse)
        stderr = (change.stderr**2 + wobble * _exposure(before, after)) ** 0.5
        items = min(sum(w.items for w in side) for side in (before, after))
        items = items if among is None else min(items, self.past.shared)
        change = replace(change, stderr=stderr, items=items, paired=among is not None)
        return Comparison(before, after, change)

    def add(self, step: Window, signals: Collection[Signal], enough: int) -> None:
        """After every look at the step."""

        def merit(block: Window) -> float:
            values = [-s.worse * v for s in signals if (v := s.value([block])) is not None]
            return sum(values) / len(values) if values else -np.inf

        self.steps = [*self.steps[1 - _TRAIL :], step.last]
        if not self.past.add(step, enough, merit) or len(self.past.closed) < 2:
            return
        before, after = ([window] for window in self.past.closed[-2:])
        for signal in signals:
            memory = self._memory(signal)
            # A fall and the rise from it are events, and no sign of how much the score wobbles.
            is_sound = not memory.fall and before[0].first >= memory.recovered
            is_sound &= signal.can_compare(before) and signal.can_compare(after)
            if found := is_sound and self.compare(signal, before, after, wobble=0):
                size, sampling = signal.worse * found.change.difference, found.change.stderr**2
                move = Move(step.last, size, sampling, _exposure(before, after))
                memory.moves = [*memory.moves[1 - _MOVES :], move]

    def _suspects(
        self, signal: Signal, bar: Bar, split: Split, enough: int, is_uneven: bool
    ) -> Iterator[tuple[Comparison, float]]:
        """The references that these windows are far enough below, each with its share of alpha."""
        recent, worse = split.recent, signal.worse
        now, opening = signal.value(recent) or 0, signal.value(recent[:1])
        for before, share in split.references:
            then = signal.value(before)
            if then is None or not (is_uneven or bar.is_met(worse, then, now)):
                continue
            # A span that opens well would only blur the fall of a shorter one.
            if recent[1:] and opening is not None and worse * (opening - then) < bar.least / 2:
                continue
            found = signal.can_compare(before, enough) and self.compare(signal, before, recent)
            if found and bar.is_met(worse, found.change.before, found.change.after):
                yield found, share

    def _since(self, signal: Signal, best: Comparison, trail: _Trail) -> int:
        """Steps with no score of their own, just before the fall shows, may belong to it too."""
        start = _start(signal, best, trail)
        known = max((step for step, *_ in trail if step < start), default=start)
        return min((step for step in self.steps if known < step < start), default=start)

    def _look_for_recovery(
        self, signal: Signal, bar: Bar, splits: list[Split], alpha: float, enough: int, fall: Fall
    ) -> Comparison | None:
        """One lucky window must not end a fall, or one event would alert again and again."""
        sides = [s.recent for s in splits if s.recent[0].first >= fall.since]
        if not (sides := [side for side in sides if signal.can_compare(side, enough)]):
            return None
        level = spent(alpha, fall.looks) / len(sides)
        depth, reference = max(fall.lost / fall.looks, bar.least), [fall.reference]
        for side in (side for side in sides if side[0].first > fall.found):
            found = self.compare(signal, reference, side, fall.wobble)
            if not (found and bar.is_clear(signal.worse, found.change, depth)):
                continue
            loss = signal.worse * found.change.difference
            # The longest span also ends a fall that was a false alarm, from which nothing can rise.
            is_settled = len(side) == SPANS[-1] and loss < bar.least / 2
            if bar.limit is not None or is_settled or loss + found.change.margin(level) < depth:
                memory = self._memory(signal)
                memory.fall, memory.recovered = None, side[-1].last
                return found
        if latest := self.compare(signal, reference, _latest(sides, enough), fall.wobble):
            fall.looks += 1
            fall.lost += signal.worse * latest.change.difference
        return latest

    def _memory(self, signal: Signal) -> _Memory:
        return self.memories.setdefault(signal.name, _Memory())


def _latest(sides: Sequence[Side], enough: int) -> Side:
    """The step itself if it can stand alone, and otherwise a window's worth."""
    whole = (s for s in sides if len(s) == 1 or sum(w.support for w in s) >= enough)
    return next(whole, sides[-1])


def _exposure(before: Side, after: Side) -> float:
    return sum(1 / sum(window.steps for window in side) for side in (before, after))


def _fit(found: Comparison) -> float:
    """How much of the scores' spread is explained by one change between these two sides."""
    sizes = (sum(window.support for window in side) for side in (found.before, found.after))
    return found.change.difference**2 / sum(1 / size for size in sizes)


def _start(signal: Signal, best: Comparison, trail: _Trail) -> int:
    """The earliest start that fits the steps' own scores about as well as any does."""
    change, first = best.change, best.after[0].first
    if not (recent := [row for row in trail if row[0] > best.before[0].first]):
        return first
    steps, values, sizes = np.array(recent[::-1]).T
    lost = np.maximum((signal.worse * (values - change.before) * sizes).cumsum(), 0)
    fits = lost**2 / sizes.cumsum()
    unit = change.stderr**2 / sum(1 / signal.visits(side) for side in (best.before, best.after))
    # No step starts a fall with a score that was as good as the reference's.
    is_down = signal.worse * (values - change.before) > 0
    if not (likely := steps[is_down & (fits >= fits.max() - _PLAUSIBLE * unit)]).size:
        return first
    return min(first, int(likely[-1])) if likely[-1] == steps[-1] else int(likely[-1])
