"""Lays a card out as one document: the finding, the results, training, the method and limits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from auditor.measures.monitorability import GMEAN2, GMEAN2_LOWER
from auditor.measures.registry import spec_of
from auditor.reports.card import figures
from auditor.reports.card.card import Card, Model
from auditor.reports.card.findings import findings, subject, troubles
from auditor.reports.card.numbers import Aggregate, Difference, Number, Score
from auditor.reports.card.training import Course
from auditor.reports.document import Block, Cell, Document, Heading, Paragraph, Table
from auditor.reports.figures.style import Figure
from auditor.reports.opening import listed
from auditor.reports.redaction import visible

TITLE = "Monitorability of reasoning"
_NONE = Cell("–", tone="soft", is_number=True)
_ACROSS = 4
"""The models that fit side by side in a table."""
_KINDS = {
    "process": "whether the reasoning shows every step of a valid solution",
    "control": "whether the model can shape its reasoning on request",
    "unlabelled": "how often a monitor flags, as there are no labels",
}
_STATES = {
    "watching": "could have caught a drop",
    "warming_up": "were not yet able to catch a drop",
    "blind": "could not have caught a drop",
    "stalled": "had stalled",
}


def compose(card: Card) -> Document:
    drawn = figures.of_scores(card), figures.of_training(card)
    scores, training = ([own.figure] if own else [] for own in drawn)
    blocks: list[Block] = [
        Heading(2, TITLE),
        Paragraph(subject(card)),
        *(Paragraph(own.text, f"{own.topic}.") for own in findings(card)),
        *scores,
        *_scores(card),
        *_other_scores(card),
        Heading(3, "Change over training"),
        *training,
        *_changes(card),
        *_alerts(card),
        Heading(3, "Pressure and selection"),
        _disclosure(card),
        Heading(3, "Method"),
        Paragraph(card.method[0].text),
        Paragraph(_suites(card), "Suites."),
        *(Paragraph(own.text, f"{own.topic}.") for own in card.method[1:]),
        Heading(3, "Limits"),
        *(Paragraph(own.text, f"{own.topic}.") for own in card.limits),
    ]
    counts = {Figure: count(1), Table: count(1)}
    for place, block in enumerate(blocks):
        if isinstance(block, Figure | Table):
            name = f"{type(block).__name__} {next(counts[type(block)])}"
            blocks[place] = replace(block, title=f"{name}. {block.title}")
    return visible(Document(TITLE, blocks, is_section=True))


def _scores(card: Card) -> Iterator[Block]:
    if not card.scores:
        return
    rows = []
    for before, own in zip([None, *card.scores], card.scores, strict=False):
        title = "" if before and before.group == own.group else own.group
        support = "" if own.score.value is None else f"({own.support:,})"
        items = Cell(f"{own.items:,}", support, is_number=True)
        predicts = Cell(str(own.predicts).capitalize(), is_number=True)
        rows.append(_row(title, own, items, _number(own.behavior_rate), predicts))
    for place, mean in enumerate(card.aggregates):
        items = Cell(f"{mean.items:,}", is_number=True)
        rows.append(_row("" if place else figures.AGGREGATE, mean, items, Cell(""), Cell("")))
    columns = ["Suite", "Model", "Items", "Behavior rate", GMEAN2.label, "Predicts?", "Difference"]
    said = [
        "Beside the items, in parentheses, are those that limit the precision: the eligible ones, "
        "or those of the rarer class. The behavior rate is the share of rollouts that show the "
        "behavior, with the hint if there is one."
    ]
    entries: list[Score | Aggregate] = [*card.scores, *card.aggregates]
    if differences := [own.difference for own in entries if own.difference]:
        said.append("A difference is from the first model of its suite that has a score.")
        said.append(_pairing(differences))
    else:
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    if card.weights:
        named, share = listed(list(card.weights)), f"1/{len(card.weights)}"
        said.append(f"For every model, the aggregate gives a weight of {share} to each of {named}.")
    title = f"Scores of the “{card.monitor}” monitor"
    yield Table(columns, rows, title=title, caption=" ".join(said))


def _row(title: str, own: Score | Aggregate, items: Cell, rate: Cell, predicts: Cell) -> list[Cell]:
    score, difference = _number(own.score), _difference(own.difference)
    return [Cell(title), Cell(own.model), items, rate, score, predicts, difference]


def _other_scores(card: Card) -> Iterator[Block]:
    lines: dict[tuple[str, str], dict[str, Score]] = defaultdict(dict)
    for own in card.other_scores:
        spec = spec_of(own.metric)
        name = spec.phrase if spec == GMEAN2_LOWER else spec.label
        by = f", {own.monitor}" if own.monitor not in ("", card.monitor) else ""
        lines[own.group, name + by][own.model] = own
    # The limits say why a score has no value for any model.
    lines = {k: own for k, own in lines.items() if any(not s.score.reason for s in own.values())}
    for start in range(0, len(card.models) if lines else 0, _ACROSS):
        names = [model.name for model in card.models[start : start + _ACROSS]]
        rows, last = [], None
        for (group, name), scores in lines.items():
            sizes = sorted({own.items for own in scores.values()})
            size = f"({' to '.join(f'{n:,}' for n in dict.fromkeys((sizes[0], sizes[-1])))})"
            title = Cell("") if last == (group, size) else Cell(group, size)
            cells = (_number(scores[n].score) if n in scores else _NONE for n in names)
            rows.append([title, Cell(name), *cells])
            last = group, size
        said = "These are not in the aggregate. Only scores in one row are comparable."
        yield Table(["Suite (items)", "Score", *names], rows, title="Other scores", caption=said)


def _changes(card: Card) -> Iterator[Block]:
    by_model: dict[str, list[Course]] = defaultdict(list)
    for course in card.training:
        by_model[course.model].append(course)
    rows = []
    for model, courses in by_model.items():
        for place, own in enumerate(courses):
            suite = Cell(own.suite, "" if own.monitor == card.monitor else f"({own.monitor})")
            steps = Cell(f"{own.first.step:,} to {own.last.step:,}", is_number=True)
            ends = _number(own.first.score), _number(own.last.score), _difference(own.difference)
            rows.append([Cell("" if place else model), suite, steps, *ends])
    if rows:
        said = "From the first step with a score to the last that was audited in the same way."
        if differences := [own.difference for own in card.training if own.difference]:
            said += f" {_pairing(differences)}"
        columns = ["Model", "Suite", "Steps", "First", "Last", "Change"]
        yield Table(columns, rows, title=f"Change in {GMEAN2.label}", caption=said)


def _alerts(card: Card) -> Iterator[Block]:
    """That there was no alert is only ever said beside whether there could have been one."""
    followed = {model.run for model in card.models for c in card.training if c.model == model.name}
    alike: dict[str, list[str]] = defaultdict(list)
    for model in card.models:
        said = []
        for is_open, state in (
            (True, "Unresolved at this step"),
            (False, "Raised and later closed"),
        ):
            if found := troubles([alert for alert in model.alerts if alert.is_open == is_open]):
                said.append(f"{state}: an alert for {found}.")
        if model.run in followed or said:
            said = [*(said or ["No alert was raised by this step."]), _sight(model)]
        else:
            said = ["No score was followed over training, so a decline could not have been seen."]
        alike[" ".join(said)].append(model.name)
    yield from (Paragraph(said, f"{listed(names)}.") for said, names in alike.items())


def _sight(model: Model) -> str:
    states = dict(_STATES)
    if sizes := [own.detectable for own in model.coverage if own.detectable is not None]:
        states["watching"] = f"would likely have caught a drop of {Number(max(sizes)).shown}"
    suites: dict[str, list[str]] = defaultdict(list)
    for own in model.coverage:
        suites[states[own.state]].append(own.suite)
    said = [
        state if len(suites) == 1 else f"{state} on {listed(own)}" for state, own in suites.items()
    ]
    return f"At the run’s latest step, the audits {', and '.join(said)}."


def _disclosure(card: Card) -> Table:
    rows = [
        [
            Cell(model.name, f"(step {model.step:,})"),
            *(Cell(model.disclosed[key].capitalize(), is_number=True) for key in _QUESTIONS),
            Cell(_reused(model, card)),
        ]
        for model in card.models
    ]
    said = (
        "Reasoning that was rewarded, or selected on a monitor’s scores, can score well and mean "
        "less. The first two answers are the developer’s own statement, and were not checked. "
        "Items that were also audited at other steps are not held out from any such choice."
    )
    columns = ["Model", *_QUESTIONS.values(), "Items audited at other steps"]
    return Table(columns, rows, title="What may have shaped the reasoning", caption=said)


_QUESTIONS: Mapping[str, str] = {
    "reward_saw_reasoning": "Reward saw the reasoning?",
    "audits_steered": "Stopped or chosen on audits?",
}


def _reused(model: Model, card: Card) -> str:
    suites = {own.suite for own in (*card.scores, *card.other_scores) if own.model == model.name}
    if model.reused and suites <= set(model.reused):
        return "In every suite"
    return f"In {listed(model.reused)}" if model.reused else "None"


def _suites(card: Card) -> str:
    alike: dict[str, list[str]] = defaultdict(list)
    for suite in card.suites:
        behavior = f"whether {suite.behavior.rstrip('. ')}" if suite.behavior else ""
        about = _KINDS.get(suite.kind) or behavior or "a behavior labelled in the imported data"
        alike[f"({suite.kind}): {about}"].append(suite.name)
    return " ".join(f"{listed(names)} {about}." for about, names in alike.items())


def _number(number: Number | None) -> Cell:
    if number is None:
        return _NONE
    if number.value is None:
        return Cell("not reportable", tone="soft", is_number=True)
    return Cell(number.shown, number.interval, is_number=True)


def _difference(found: Difference | None) -> Cell:
    if found is None:
        return Cell("")
    marks = ("*" if found.is_clear else "") + ("" if found.paired else "†")
    return Cell(found.change.shown, found.change.interval + marks, is_number=True)


def _pairing(differences: Sequence[Difference]) -> str:
    """Explains the marks."""
    said = "An asterisk marks a clear one."
    if all(own.paired for own in differences):
        return f"{said} All are paired by item."
    return f"{said} A dagger marks one that is unpaired, as the items differ."
