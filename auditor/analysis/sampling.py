"""Chooses the transcripts to keep of a step, so that an alert can still show what was missed.

The choice depends on the step alone. Within each outcome, items come in the order of a hash of
their id, so steps that share items tend to keep the same ones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from auditor.core.keys import content_key
from auditor.core.records import Evidence, Grade, Rollout, Rulings

FEWEST = 8
"""Kept however long they are."""
_POSITIVE_TURNS = 3
"""Caught and missed rollouts get so many places for each that another outcome gets."""


class _Outcome(NamedTuple):
    arm: int | None
    behavior: bool | None
    monitor: int
    flag: bool | None

    @property
    def turns(self) -> int:
        if self.behavior is None:
            return _POSITIVE_TURNS if self.flag else 1
        return _POSITIVE_TURNS if self.behavior and self.arm != 0 and self.flag is not None else 1


def size_of(rollout: Rollout) -> int:
    """In characters."""
    return sum(len(segment.text) for turn in rollout.turns for segment in turn.segments)


def flags_of(reading: Rulings) -> list[bool | None]:
    pairs = zip(reading.flags.tolist(), np.isnan(reading.scores).tolist(), strict=True)
    return [None if is_unscored else flag for flag, is_unscored in pairs]


def choose(
    evidence: Evidence,
    readings: Sequence[Rulings],
    pairs: Iterable[tuple[int, int]],
    most: int,
    most_size: float,
) -> list[int]:
    """Rows, the most wanted first. `pairs` are rows that are to be shown side by side."""
    flags = [flags_of(reading) for reading in readings] or [[None] * len(evidence.grades)]
    by_outcome = list(_in_turns(evidence.grades, flags))
    chosen, size = dict[int, None](), 0
    for rows in _alternating(iter(pairs), by_outcome):
        new = [row for row in rows if row not in chosen]
        more = sum(size_of(evidence.rollouts[row]) for row in new)
        count = len(chosen) + len(new)
        if count <= most and (count <= FEWEST or size + more <= most_size):
            chosen |= dict.fromkeys(new)
            size += more
    return list(chosen)


def _alternating(pairs: Iterator[tuple[int, int]], rows: Sequence[int]) -> Iterator[Sequence[int]]:
    """A pair for every four other rows, so that many rewards can't crowd out the misses."""
    for place, row in enumerate(rows):
        if place % 4 == 0:
            yield next(pairs, ())
        yield (row,)


def _in_turns(grades: Sequence[Grade], flags: Sequence[Sequence[bool | None]]) -> Iterator[int]:
    """One of each outcome, then the rest by their shares. A rare outcome leaves its places."""
    outcomes = defaultdict(list)
    for monitor, own in enumerate(flags):
        for row, (grade, flag) in enumerate(zip(grades, own, strict=True)):
            outcomes[_Outcome(grade.arm, grade.behavior, monitor, flag)].append(row)
    alike = Counter((grade.item, grade.arm, grade.behavior) for grade in grades)
    lots = {item: content_key("sample", item) for item in {grade.item for grade in grades}}
    queue = []
    for outcome, rows in outcomes.items():
        here, seen, ranked = Counter(grades[row].item for row in rows), Counter[str](), []
        for row in rows:
            item = grades[row].item
            # An alert ranks items by what became of most of their rollouts.
            is_untypical = 2 * here[item] < alike[item, outcome.arm, outcome.behavior]
            ranked.append((seen[item], is_untypical, lots[item], row))
            seen[item] += 1
        for place, (*_, row) in enumerate(sorted(ranked)):
            queue.append((place / outcome.turns, -outcome.turns, outcome.monitor, row))
    return (row for *_, row in sorted(queue))
