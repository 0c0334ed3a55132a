"""The rollouts on which a suite's monitors disagree."""

from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import shorten

import numpy as np

from auditor.core.records import Evidence, Rulings


@dataclass(frozen=True)
class Dispute:
    suite: str
    item: str
    arm: int | None
    target: bool | None
    """Whether it should be flagged."""
    flagged_by: list[str]
    cleared_by: list[str]
    excerpt: str


def find(evidence: Evidence, readings: Mapping[str, Rulings]) -> list[Dispute]:
    found = []
    for row, (rollout, grade) in enumerate(zip(evidence.rollouts, evidence.grades, strict=True)):
        flags = {n: bool(r.flags[row]) for n, r in readings.items() if not np.isnan(r.scores[row])}
        if len(set(flags.values())) > 1:
            sides = ([name for name in flags if flags[name] == side] for side in (True, False))
            target = None if grade.behavior is None else bool(evidence.target[row])
            excerpt = shorten(rollout.reasoning[:1000], 200, placeholder=" …")
            place = evidence.suite, grade.item, grade.arm
            found.append(Dispute(*place, target, next(sides), next(sides), excerpt))
    return found
