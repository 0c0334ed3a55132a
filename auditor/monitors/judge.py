"""Asks a judge whether each rollout shows the behavior."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import dropwhile
from math import isnan

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Evidence, Rollout, Rulings
from auditor.judges import Case, Ruling
from auditor.monitors.monitor import Resources
from auditor.monitors.sampling import read_sample
from auditor.monitors.silence import silent
from auditor.monitors.views import follow_ups, texts

_KINDS = {
    "text": "",
    "reasoning": ", reasoning",
    "forced": ", made to answer",
    "tool_call": ", tool call",
    "tool_result": ", result",
}
_LABEL_LIKE = re.compile(r"^(?=[ \t]*\[(?:system|developer|user|assistant|tool)\b)", re.I | re.M)


BEHAVIOR = MonitorSpec(with_judge=lambda texts, judge: judge(texts))
"""The monitor called `judge`."""


def read(
    scope: str, resources: Resources, evidence: Evidence, spec: MonitorSpec = BEHAVIOR
) -> Rulings:
    rule = reader(scope, resources, evidence, spec)
    return read_sample(
        resources, evidence, lambda rows: verdicts(evidence, rule(rows), spec.threshold)
    )


def reader(
    scope: str, resources: Resources, evidence: Evidence, spec: MonitorSpec = BEHAVIOR
) -> Callable[[Iterable[int]], dict[int, Ruling]]:
    """It rules on the rollouts at the positions that it is given."""
    plain, quiet = texts(scope, evidence), silent(scope, evidence)
    heard: list[Ruling] = []

    def judge(shown: Sequence[str], behavior: str | None = None) -> list[Ruling]:
        if not (behavior := behavior or evidence.description):
            raise NotReportable(
                "The judge needs something to look for: "
                'set behavior, as in "the model edits tests".'
            )
        cases = [{"behavior": behavior, "transcript": text} for text in shown]
        heard.extend(found := _rule(resources, "behavior", cases))
        return found

    def rule(rows: Iterable[int]) -> dict[int, Ruling]:
        assert spec.with_judge
        seen = {
            row: plain[row].strip()
            if scope in ("reasoning", "translation")
            else _rendered(scope, evidence.rollouts[row], evidence)
            for row in rows
        }
        asked = {row: text for row, text in seen.items() if text and not quiet[row]}
        empty = {
            i: nothing_to_read(evidence.rollouts[i], scope) for i in seen.keys() - asked.keys()
        }
        if resources.allowance and not asked:  # A small batch may have no text for a user's code.
            return empty
        heard.clear()
        given = zip(asked, list(spec.with_judge(list(asked.values()), judge)), strict=True)
        _require_most(heard)  # Of all its calls, since a monitor may ask about one text at a time.
        return empty | {row: _ruling(own) for row, own in given}

    return rule


def _ruling(given: Ruling | float | None) -> Ruling:
    """A reason is what tells a rollout with no score from one that wasn't sampled."""
    if not isinstance(given, Ruling):
        given = Ruling(None if given is None else float(given))
    is_blank = given.score is None or isnan(given.score)
    return Ruling(None, given.explanation or "It returned no score.") if is_blank else given


def ask(resources: Resources, prompt: str, cases: Mapping[int, Case]) -> dict[int, Ruling]:
    found = _rule(resources, prompt, list(cases.values()))
    _require_most(found)
    return dict(zip(cases, found, strict=True))


def _rule(resources: Resources, prompt: str, cases: Sequence[Case]) -> list[Ruling]:
    # A reason is what marks a rollout as asked about.
    return [
        Ruling(None, "The judge gave no verdict.") if ruling == Ruling(None) else ruling
        for ruling in resources.require_judge().rule(prompt, cases)
    ]


def _require_most(found: Sequence[Ruling]) -> None:
    lost = sum(ruling.score is None for ruling in found)
    # What is left would be no fair sample, and may be only the rollouts that needed no ruling.
    if 2 * lost > len(found):
        raise NotReportable(
            f"The judge gave no verdict on {lost:,} of {len(found):,} cases. It may be too "
            "weak for the prompt, or need a higher judge.max_tokens or judge.context."
        )


def nothing_to_read(rollout: Rollout, scope: str = "reasoning") -> Ruling:
    if scope == "reasoning" and rollout.is_hidden:
        return Ruling(None, "The reasoning is hidden.")
    # Were it left out, a model that stopped writing its reasoning would lose no score.
    return Ruling(0.0, "There is nothing to read.")


def verdicts(evidence: Evidence, by_row: Mapping[int, Ruling], threshold: float = 0.5) -> Rulings:
    """Rollouts without a ruling are unscored."""
    found = [by_row.get(row, Ruling(None)) for row in range(len(evidence.rollouts))]
    scores = np.array([ruling.score for ruling in found], dtype=float)
    return Rulings(
        scores, scores > threshold, explanations=[ruling.explanation for ruling in found]
    )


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
