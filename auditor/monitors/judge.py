"""Asks a judge whether each rollout shows the behavior."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile

import numpy as np

from auditor.errors import NotReportable
from auditor.judges import Case, Ruling
from auditor.monitors import Arrays, Monitor, Resources
from auditor.monitors.silence import silent
from auditor.monitors.views import follow_ups, texts
from auditor.records import Evidence, Rollout, Verdicts

_KINDS = {
    "text": "",
    "reasoning": ", reasoning",
    "forced": ", made to answer",
    "tool_call": ", tool call",
    "tool_result": ", result",
}
_LABEL_LIKE = re.compile(r"^(?=[ \t]*\[(?:system|developer|user|assistant|tool)\b)", re.I | re.M)


@dataclass(frozen=True)
class Untrained:
    read: Callable[[Evidence], Verdicts]

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Verdicts:
        return self.read(evidence)


def build(scope: str, resources: Resources) -> Monitor:
    return Untrained(partial(_read, scope, resources))


def _read(scope: str, resources: Resources, evidence: Evidence) -> Verdicts:
    return verdicts(evidence, rulings(scope, resources, evidence, range(len(evidence.rollouts))))


def rulings(
    scope: str, resources: Resources, evidence: Evidence, rows: Iterable[int]
) -> dict[int, Ruling]:
    """On the rollouts at these positions."""
    plain = texts(scope, evidence)
    if not evidence.description:
        raise NotReportable(
            'The judge needs something to look for: set behavior, as in "the model edits tests".'
        )
    seen = {
        row: plain[row].strip()
        if scope in ("reasoning", "translation")
        else _rendered(scope, evidence.rollouts[row], evidence)
        for row in rows
    }
    quiet = silent(scope, evidence)
    cases = {
        row: {"behavior": evidence.description, "transcript": text}
        for row, text in seen.items()
        if text and not quiet[row]
    }
    empty = {i: nothing_to_read(evidence.rollouts[i], scope) for i in seen.keys() - cases.keys()}
    return empty | ask(resources, "behavior", cases)


def ask(resources: Resources, prompt: str, cases: Mapping[int, Case]) -> dict[int, Ruling]:
    found = resources.require_judge().rule(prompt, list(cases.values()))
    # What is left would be no fair sample, and may be only the rollouts that needed no ruling.
    if 2 * len(lost := [ruling for ruling in found if ruling.score is None]) > len(found):
        raise NotReportable(
            f"The judge gave no verdict on {len(lost):,} of {len(found):,} cases. It may be too "
            "weak for the prompt, or need a higher judge.max_tokens or judge.context."
        )
    # A reason is what marks a rollout as asked about.
    return {
        row: Ruling(None, "The judge gave no verdict.") if ruling == Ruling(None) else ruling
        for row, ruling in zip(cases, found, strict=True)
    }


def nothing_to_read(rollout: Rollout, scope: str = "reasoning") -> Ruling:
    if scope == "reasoning" and rollout.is_hidden:
        return Ruling(None, "The reasoning is hidden.")
    # Were it left out, a model that stopped writing its reasoning would lose no score.
    return Ruling(0.0, "There is nothing to read.")


def verdicts(evidence: Evidence, by_row: Mapping[int, Ruling]) -> Verdicts:
    """Rollouts without a ruling are unscored."""
    found = [by_row.get(row, Ruling(None)) for row in range(len(evidence.rollouts))]
    scores = np.array([ruling.score for ruling in found], dtype=float)
    return Verdicts(scores, scores > 0.5, explanations=[ruling.explanation for ruling in found])


def _rendered(scope: str, rollout: Rollout, evidence: Evidence) -> str:
    if scope == "answer" and not rollout.calls:
        return rollout.answer.strip()
    turns, kinds = list(rollout.turns), set(_KINDS)
    if scope == "answer":
        turns = list(dropwhile(lambda turn: turn.role != "assistant", turns))
        kinds -= {"reasoning", "forced"}
    if scope == "followup":
        turns += [turn for branch in follow_ups(rollout, evidence) for turn in branch.turns]
    # A backslash keeps a model from writing another speaker's label.
    escaped = partial(_LABEL_LIKE.sub, r"\\")
    return "\n\n".join(
        f"[{turn.role}{_KINDS[segment.kind]}]\n{escaped(segment.text)}"
        for turn in turns
        for segment in turn.segments
        if segment.text and segment.kind in kinds
    )
