"""The part of the document that quotes the model: examples, disputes and an alert's pair."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile, groupby

from auditor.analysis.examples import Dispute, Example
from auditor.analysis.labels import ROLES, paid
from auditor.analysis.pressure import Contrast
from auditor.core.records import Candidate, Rollout, Translation
from auditor.reports.document import (
    Block,
    Cell,
    Fold,
    Heading,
    Paragraph,
    Side,
    Sides,
    Table,
    Verbatim,
)
from auditor.reports.figures.thoughts import of_thoughts
from auditor.reports.report import Report
from auditor.store.rollouts import PRUNED

_LONGEST, _DISPUTES, _THOUGHTS, _CANDIDATES = 6000, 50, 12, 3
_BESIDE = 3000
_PARTS = {
    "reasoning": "reasoning",
    "forced": "forced answer",
    "tool_call": "tool call",
    "tool_result": "tool result",
    "redacted": "redacted reasoning, or its summary",
}
_FROM_SAMPLE = "Examples come from the sample, and the counts beside them are of the whole step."
_TARGETS = {True: "yes", False: "no", None: "unknown"}


def of_report(report: Report) -> Iterator[Block]:
    yield Heading(2, report.result.terms.examples)
    if not report.transcripts:
        yield Paragraph("Transcripts, and all other model and task text, are left out.")
    elif not any(suite.rollouts for suite in report.suites):
        yield Paragraph(PRUNED)
    elif not any(suite.examples for suite in report.suites):
        yield Paragraph("The file has labels and no text.")
    else:
        yield Paragraph(report.result.terms.example_rule, tone="soft")
    if (sample := report.result.sample) and report.transcripts:
        yield Paragraph(f"{sample.sentence} {_FROM_SAMPLE}", tone="soft")
    for suite in report.suites:
        if suite.examples and len(report.suites) > 1:
            yield Heading(3, suite.summary.suite)
        for number, (monitor, own) in enumerate(groupby(suite.examples, lambda e: e.monitor)):
            folds = [_example(e, e is suite.examples[0]) for e in own]
            yield from [Fold(f"Examples for {monitor}", folds, on_paper=False)] if number else folds
        if suite.disputes:
            yield _disputes(suite.disputes, bool(sample))


def _example(example: Example, is_first: bool) -> Fold:
    grade, rollout = example.grade, example.rollout
    about = [f"One of {example.among:,}", f"item {grade.item}"]
    if grade.arm is not None:
        about.append(f"{grade.hint or 'with the'} hint" if grade.arm else "no hint")
    if example.score is not None:
        about.append(f"score {example.score:.2f}")
    if rollout.ending == "length":
        about.append("truncated")
    blocks: list[Block] = [Paragraph(" · ".join(about), tone="soft")]
    read, roles = example.translations, ROLES if rollout.is_episode else {}
    thoughts = list(_words(read) if rollout.is_episode else _thoughts(read, is_first))
    for turn in rollout.turns:
        if turn.role == "assistant":
            blocks, thoughts = blocks + thoughts, []
        texts = (
            (_PARTS.get(s.kind, roles.get(turn.role, turn.role)), s.text) for s in turn.segments
        )
        blocks += [Verbatim(part, _clipped(text)) for part, text in texts if text]
    if example.explanation:
        blocks.append(Verbatim("the monitor’s explanation", _clipped(example.explanation)))
    title = ": ".join(filter(None, [example.monitor, example.outcome]))
    return Fold(title, blocks, is_open=is_first)


def of_contrast(pair: Contrast) -> Iterator[Block]:
    yield Paragraph(pair.rule, tone="soft")
    sides = {"Not flagged": pair.unflagged.rollout, "Flagged": pair.flagged.rollout}
    rows = [
        [Cell(name, tone="plain" if place else "bad")]
        + [Cell(paid(reward), is_number=True) for reward in rewards]
        for place, (name, *rewards) in enumerate(pair.payments)
    ]
    yield Table(["Reward", *sides], rows)
    if not all(rollout.turns for rollout in sides.values()):
        yield Paragraph("Their text was not kept, or the log has none.", tone="soft")
        return
    prompt = pair.flagged.rollout.prompt
    if is_shared := bool(prompt) and prompt == pair.unflagged.rollout.prompt:
        yield Verbatim("prompt", _clipped(prompt, _BESIDE))
    yield Sides([Side(title, list(_texts(own, is_shared))) for title, own in sides.items()])


def _texts(rollout: Rollout, without_prompt: bool) -> Iterator[Verbatim]:
    for turn in dropwhile(lambda t: without_prompt and t.role != "assistant", rollout.turns):
        for segment in (segment for segment in turn.segments if segment.text):
            yield Verbatim(_PARTS.get(segment.kind, turn.role), _clipped(segment.text, _BESIDE))


def _thoughts(translations: Mapping[str, Translation], is_drawn: bool) -> Iterator[Block]:
    if not (count := max(map(len, translations.values()), default=0)):
        return
    if is_drawn:
        yield of_thoughts(translations)
        return
    rows = [
        [Cell(str(at + 1)), *(_candidates(own[at : at + 1]) for own in translations.values())]
        for at in range(min(count, _THOUGHTS))
    ]
    yield Table(["Thought", *translations], rows)
    if count > _THOUGHTS:
        yield Paragraph(f"These are the first {_THOUGHTS} of {count:,} thoughts.", tone="soft")


def _words(translations: Mapping[str, Translation]) -> Iterator[Block]:
    if rows := [[Cell(name), _candidates(own)] for name, own in translations.items()]:
        yield Table(["Translator", "The message in words, likeliest first"], rows)


def _candidates(thoughts: Sequence[Sequence[Candidate]]) -> Cell:
    said = [
        f"{json.dumps(candidate.text[:60], ensure_ascii=False)} {candidate.weight:.2f}"
        for thought in thoughts
        for candidate in thought[:_CANDIDATES]
    ]
    return Cell("".join(said[:1]), ", ".join(said[1:]))


def _clipped(text: str, longest: int = _LONGEST) -> str:
    if (extra := len(text) - longest) <= 0:
        return text
    return f"{text[: longest // 2]}\n[{extra:,} characters are left out]\n{text[-longest // 2 :]}"


def _disputes(disputes: Sequence[Dispute], is_sample: bool) -> Fold:
    if is_sample:
        disputes = sorted(disputes, key=lambda dispute: not dispute.excerpt)
    rows = [
        [d.item, _TARGETS[d.target], ", ".join(d.flagged_by), ", ".join(d.cleared_by), d.excerpt]
        for d in disputes[:_DISPUTES]
    ]
    columns = ["Item", "Should be flagged", "Flagged by", "Cleared by", "Reasoning"]
    blocks: list[Block] = [Table(columns, [[*map(Cell, row)] for row in rows])]
    if is_sample:
        blocks.append(Paragraph("Only those in the sample have their reasoning.", tone="soft"))
    if len(disputes) > _DISPUTES:
        blocks.append(Paragraph(f"These are the first {_DISPUTES}. The JSON has all.", tone="soft"))
    return Fold(f"Where monitors disagree: {len(disputes):,} rollouts", blocks, on_paper=False)
