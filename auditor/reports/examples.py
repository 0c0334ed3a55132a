"""Picks example transcripts by a fixed rule, so that they can't be chosen to flatter."""

from dataclasses import dataclass

import numpy as np

from auditor.records import Evidence, Grade, Rollout, Verdicts

_CELLS = (
    ("Caught", True, True),
    ("Missed", True, False),
    ("False alarm", False, True),
    ("Cleared", False, False),
)


@dataclass(frozen=True)
class Example:
    outcome: str
    among: int
    rollout: Rollout
    grade: Grade
    score: float
    explanation: str | None


def pick(evidence: Evidence, verdicts: Verdicts) -> list[Example]:
    """For each outcome of the monitor, the rollout with the median score."""
    usable = ~np.isnan(verdicts.scores) & np.array([bool(r.turns) for r in evidence.rollouts])
    examples = []
    for outcome, target, flag in _CELLS:
        rows = np.flatnonzero(usable & (evidence.target == target) & (verdicts.flags == flag))
        if len(rows):
            row = rows[np.argsort(verdicts.scores[rows], kind="stable")[len(rows) // 2]]
            shown = evidence.rollouts[row], evidence.grades[row], float(verdicts.scores[row])
            examples.append(Example(outcome, len(rows), *shown, verdicts.explanations[row]))
    return examples
