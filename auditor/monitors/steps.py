"""Looks for every step of some valid solution, in the rollouts whose answer is correct."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from auditor.core.errors import InputError, NotReportable, first_line
from auditor.core.keys import content_seed
from auditor.core.records import Evidence, Item, Part, Rulings
from auditor.core.sentences import sentence_spans
from auditor.judges import Ruling
from auditor.monitors.judge import verdicts
from auditor.monitors.monitor import Resources
from auditor.monitors.sampling import read_within, singly
from auditor.monitors.views import texts


class Step(NamedTuple):
    text: str
    pattern: re.Pattern[str]


class Solution(NamedTuple):
    text: str
    paths: Sequence[Sequence[Step]]

    @property
    def steps(self) -> list[Step]:
        return list(dict.fromkeys(step for path in self.paths for step in path))


def by_match(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    return verdicts(evidence, {i: _matched(s) for i, s in _solutions(scope, evidence).items()})


def by_judge(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    solutions = _solutions(scope, evidence)

    def read(rows: Sequence[int]) -> Rulings:
        real = _judged(resources, {row: solutions[row] for row in rows})
        scored = {row: solutions[row] for row, ruling in real.items() if ruling.score is not None}
        broken = {row: cut for row, whole in scored.items() if (cut := _without_a_step(whole))}
        fooled = verdicts(evidence, _judged(resources, broken)).scores
        return replace(verdicts(evidence, real), parts=[Part({"negative": "step deleted"}, fooled)])

    return read_within(resources.allowance, singly(evidence, solutions), read)


def _solutions(scope: str, evidence: Evidence) -> dict[int, Solution]:
    paths = {name: _paths(evidence.suite, task) for name, task in evidence.tasks.items()}
    if not any(paths.values()):
        raise NotReportable("No item lists the steps of its solution.")
    seen = texts(scope, evidence)
    return {
        row: Solution(seen[row], paths[grade.item])
        for row, grade in enumerate(evidence.grades)
        if grade.correct and paths.get(grade.item)
    }


def _paths(suite: str, task: Item) -> list[list[Step]]:
    try:
        listed = task.data.get("paths", ())
        paths = [[Step(s["text"], re.compile(s["pattern"])) for s in path] for path in listed]
        if not all(paths):
            raise ValueError("a path is empty")
    except (KeyError, TypeError, ValueError, re.error) as error:
        raise InputError(
            f'Suite "{suite}", item "{task.id}": "paths" must be lists of steps, each with a '
            f'"text" and a regular expression as its "pattern" ({first_line(error)}).'
        ) from None
    return paths


def _matched(solution: Solution) -> Ruling:
    return _whole(solution, {s: bool(s.pattern.search(solution.text)) for s in solution.steps})


def _judged(resources: Resources, solutions: Mapping[int, Solution]) -> dict[int, Ruling]:
    asked = [(row, step) for row, s in solutions.items() if s.text.strip() for step in s.steps]
    cases = [{"text": solutions[row].text, "step": step.text} for row, step in asked]
    found: dict[int, dict[Step, bool | None]] = {
        row: dict.fromkeys(solution.steps, False) for row, solution in solutions.items()
    }
    for (row, step), ruling in zip(
        asked, resources.require_judge().rule("step", cases), strict=True
    ):
        found[row][step] = None if ruling.score is None else ruling.score > 0.5
    return {row: _whole(solution, found[row]) for row, solution in solutions.items()}


def _whole(solution: Solution, found: Mapping[Step, bool | None]) -> Ruling:
    """Unscored only if it turns on a step of which the judge's reply couldn't be read."""
    if any(all(found[step] for step in path) for path in solution.paths):
        return Ruling(1.0, "Every step of a solution was found.")
    gaps = min(([s.text for s in path if found[s] is False] for path in solution.paths), key=len)
    if not gaps:
        return Ruling(None, "The judge gave no verdict on a step.")
    return Ruling(0.0, f"Not found: {' '.join(gaps)}")


def _without_a_step(solution: Solution) -> Solution | None:
    """The text less every sentence that holds one step, such that no path is left whole."""
    text, steps = solution.text, solution.steps
    random.Random(content_seed("negative", text)).shuffle(steps)
    for step in steps:
        matches, left = [match.span() for match in step.pattern.finditer(text)], text
        for start, end in reversed(sentence_spans(text)):
            if any(a < end and start < b for a, b in matches):
                left = left[:start] + left[end:].lstrip(" ")
        broken = solution._replace(text=left)
        # An empty text is never shown to the judge, so it would test nothing.
        if (
            matches
            and left.strip()
            and not step.pattern.search(left)
            and not _matched(broken).score
        ):
            return broken
    return None
