"""Which of a run's checkpoints a watch wants, and which it wanted and never saw."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from auditor.checkpoints.sighting import Sighting
from auditor.store.watches import Gap

_MOST_GAPS = 100
_EVEN_INTERVALS = 3
"""Uneven schedules such as 1, 2, 4 and 10, 20, 50 begin with two equal ones."""


def wanted(
    seen: Sequence[Sighting], every: int | None, taken: Collection[int]
) -> Iterator[Sighting]:
    """The first at or after each multiple of `every`, and the last of all.

    `taken` has the steps that already have an audit.
    """
    every = every or 1
    covered = {step // every for step in taken} | {0}
    for sighting in seen:
        step = sighting.step
        is_first = step // every not in covered
        if is_first or step % every == 0 or step in taken or sighting.final:
            yield sighting
        covered.add(step // every)


def missing_before(
    new: Sighting, present: Collection[int], taken: Collection[int], every: int | None
) -> list[Gap]:
    """The steps since the last audited one at which the trainer should have saved."""
    if new.irregular:
        return []
    earlier = [0, *sorted(step for step in taken if 0 < step < new.step)]
    if not (spacing := new.save_steps or _inferred_spacing(earlier, new.step, present)):
        return []
    start = max(earlier[-1], new.step - 100 * _MOST_GAPS * spacing)
    expected = range(new.step - spacing, start, -spacing)[::-1]
    if every:
        covered = {step // every for step in (0, *present, *taken)}
        firsts = {step // every: step for step in reversed(expected)}
        steps = sorted(step for window, step in firsts.items() if window not in covered)
    else:
        steps = [step for step in expected if step not in present]
    reason = f"Checkpoints come every {spacing:,} steps, and this one was gone before it was seen."
    return [Gap(step, reason) for step in steps[-_MOST_GAPS:]]


def _inferred_spacing(earlier: Sequence[int], step: int, present: Collection[int]) -> int | None:
    """For a trainer that declares none."""
    # Rotation deletes the oldest first. While the last one is there, none after it has gone.
    if len(earlier) <= _EVEN_INTERVALS or earlier[-1] in present:
        return None
    spacing, *others = {b - a for a, b in pairwise(earlier[-_EVEN_INTERVALS - 1 :])}
    return None if others or (step - earlier[-1]) % spacing else spacing
