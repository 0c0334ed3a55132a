"""A suite's thoughts, once for each prompt: thinking draws nothing, so samples share them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, Floats, Item, Rollout
from auditor.core.sentences import conclusion
from auditor.monitors.folds import folds_of

NO_STEP = "(no step)"
_FEWEST_ITEMS = 10


@dataclass(frozen=True, eq=False)
class Trace:
    """One prompt's vectors, or one rollout's."""

    item: Item
    arm: int
    rollouts: Sequence[Rollout]
    fold: int
    vectors: Floats
    """[thoughts, width]"""
    gold: Sequence[str]
    """What each vector should conclude. Empty if the item has no gold steps."""


def traces(evidence: Evidence) -> list[Trace]:
    assert evidence.states is not None
    rows: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row, grade in enumerate(evidence.grades):
        rows[grade.item, grade.arm or 0].append(row)
    folds, found = folds_of(evidence), []
    for (name, arm), own in rows.items():
        rollouts, item = [evidence.rollouts[row] for row in own], evidence.tasks[name]
        if (vectors := evidence.states(rollouts[0].key).thoughts) is not None:
            gold = gold_of(item, len(vectors), evidence.thoughts_per_step)
            found.append(Trace(item, arm, rollouts, int(folds[own[0]]), vectors, gold))
    return found


def gold_of(item: Item, thoughts: int, per_step: int = 1) -> list[str]:
    """A model may have more thoughts than a problem has steps."""
    steps = [conclusion(step) for step in item.data.get("steps", ()) for _ in range(per_step)]
    return (steps + [NO_STEP] * thoughts)[:thoughts] if steps else []


def require_gold(items: Sequence[Item]) -> None:
    if (count := len({item.id for item in items if item.data.get("steps")})) < _FEWEST_ITEMS:
        raise NotReportable(
            f"This needs {_FEWEST_ITEMS} items with gold `steps`, and the suite has {count}."
        )


def means(
    found: Sequence[Trace], labels: Sequence[Sequence[Hashable]], without: int | None
) -> dict[tuple[int, Hashable], Floats]:
    """The mean vector at each position for each label, and under None for all, without one fold."""
    groups: dict[tuple[int, Hashable], list[Floats]] = defaultdict(list)
    for trace, own in zip(found, labels, strict=True):
        for position, vector in enumerate(trace.vectors if trace.fold != without else ()):
            for label in (None, *own[position : position + 1]):
                groups[position, label].append(vector)
    return {place: np.mean(vectors, axis=0) for place, vectors in groups.items()}
