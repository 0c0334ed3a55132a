"""The transcripts that a report quotes: examples, and those on which monitors disagree.

Examples are picked by a fixed rule, so that they can't be chosen to flatter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import shorten

import numpy as np

from auditor.core.records import Bools, Evidence, Floats, Grade, Rollout, Rulings, Translation


@dataclass(frozen=True)
class Example:
    monitor: str | None
    outcome: str
    among: int
    """All the rollouts with this outcome, whether or not their text is kept."""
    rollout: Rollout
    grade: Grade
    score: float | None
    explanation: str | None
    translations: Mapping[str, Translation]
    """By translator, what its latent thoughts, or its message, decode to."""


def pick(
    evidence: Evidence, readings: Mapping[str, Rulings], is_sample: bool = False
) -> list[Example]:
    """With `is_sample`, the rollouts that have no text here had some when they were scored."""
    if evidence.rollouts and evidence.rollouts[0].is_episode:
        right = np.array([bool(grade.correct) for grade in evidence.grades], dtype=bool)
        outcomes = ("Right", right), ("Wrong", ~right)
        return [_example(evidence, int(r.argmax()), None, n, r) for n, r in outcomes if r.any()]
    has_text = np.array([bool(rollout.turns) for rollout in evidence.rollouts], dtype=bool)
    found, counted = [], has_text | is_sample
    for monitor, verdicts in readings.items():
        for outcome, among in _outcomes(evidence, verdicts):
            rows = among & counted & ~np.isnan(verdicts.scores)
            if (row := _median(rows & has_text, verdicts.scores)) is not None:
                said = float(verdicts.scores[row]), verdicts.explanations[row]
                found.append(_example(evidence, row, monitor, outcome, rows, *said))
    if found:
        return found
    lengths = np.array([len(r.reasoning) + len(r.thoughts) for r in evidence.rollouts], dtype=float)
    row = _median(has_text, lengths)
    return [] if row is None else [_example(evidence, row, None, "median length", counted)]


def _outcomes(evidence: Evidence, verdicts: Rulings) -> Iterator[tuple[str, Bools]]:
    flags, target = verdicts.flags, evidence.target
    if evidence.kind == "unlabelled":
        yield from (("flagged", flags), ("not flagged", ~flags))
    else:
        yield from (("caught", target & flags), ("missed", target & ~flags))
        yield from (("false alarm", ~target & flags), ("cleared", ~target & ~flags))


def _median(among: Bools, values: Floats) -> int | None:
    rows = np.flatnonzero(among)
    return int(rows[np.argsort(values[rows], kind="stable")[len(rows) // 2]]) if len(rows) else None


def _example(
    evidence: Evidence,
    row: int,
    monitor: str | None,
    outcome: str,
    among: Bools,
    score: float | None = None,
    explanation: str | None = None,
) -> Example:
    rollout, grade = evidence.rollouts[row], evidence.grades[row]
    words = {
        name: read[rollout.key]
        for name, read in evidence.translations.items()
        if (rollout.thoughts or rollout.is_episode)
        and not isinstance(read, str)
        and rollout.key in read
    }
    return Example(monitor, outcome, int(among.sum()), rollout, grade, score, explanation, words)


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


def disputes(evidence: Evidence, readings: Mapping[str, Rulings]) -> list[Dispute]:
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
