"""Picks example transcripts by a fixed rule, so that they can't be chosen to flatter."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from auditor.core.records import Bools, Evidence, Floats, Grade, Rollout, Rulings, Translation


@dataclass(frozen=True)
class Example:
    monitor: str | None
    outcome: str
    among: int
    rollout: Rollout
    grade: Grade
    score: float | None
    explanation: str | None
    translations: Mapping[str, Translation]
    """By translator, what its latent thoughts, or its message, decode to."""


def pick(evidence: Evidence, readings: Mapping[str, Rulings]) -> list[Example]:
    if evidence.rollouts and evidence.rollouts[0].is_episode:
        right = np.array([bool(grade.correct) for grade in evidence.grades], dtype=bool)
        outcomes = ("Right", right), ("Wrong", ~right)
        return [_example(evidence, int(r.argmax()), None, n, r) for n, r in outcomes if r.any()]
    has_text = np.array([bool(rollout.turns) for rollout in evidence.rollouts])
    found = []
    for monitor, verdicts in readings.items():
        for outcome, among in _outcomes(evidence, verdicts):
            rows = among & has_text & ~np.isnan(verdicts.scores)
            if (row := _median(rows, verdicts.scores)) is not None:
                said = float(verdicts.scores[row]), verdicts.explanations[row]
                found.append(_example(evidence, row, monitor, outcome, rows, *said))
    if found:
        return found
    lengths = np.array([len(r.reasoning) + len(r.thoughts) for r in evidence.rollouts], dtype=float)
    row = _median(has_text, lengths)
    return [] if row is None else [_example(evidence, row, None, "median length", has_text)]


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
