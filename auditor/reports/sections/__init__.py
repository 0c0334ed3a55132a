"""Lays a report out as one document: the verdicts, each suite, and then the fine print."""

from collections.abc import Iterator, Sequence

from auditor.analysis import pressure
from auditor.reports.document import Block, Cell, Document, Fold, Heading, Paragraph, Table, Tone
from auditor.reports.fine_print import Topic
from auditor.reports.redaction import visible
from auditor.reports.report import Report, SuiteReport
from auditor.reports.sections import phrases, quotations, recipe, suites, tables

_PRINTED_PAIRS = 3


def compose(report: Report) -> Document:
    result = report.result
    about = f"Step {result.step} · audit {result.audit} · {report.created_at:%Y-%m-%d}"
    blocks: list[Block] = [
        Heading(1, f"{result.terms.title} of {result.run}"),
        Paragraph(f"{about} · {result.planned.source}{result.planned.via}", tone="soft"),
        *(Paragraph(caution, tone="warning") for caution in report.gate.cautions),
        *_flaws(report),
        *_verdicts(report),
        *_gate(report),
        *_changes(report),
        *phrases.of_report(report),
        *_disclosure(report),
        *(block for suite in report.suites for block in suites.of_suite(report, suite)),
        *quotations.of_report(report),
        *_notes("Methods", report.methods),
        *_notes("Limits", report.limits),
        Heading(2, "What was not measured"),
        Table(["What", "Why"], [[Cell(n.topic), Cell(n.text)] for n in report.not_measured])
        if report.not_measured
        else Paragraph("Every measure was asked for, and is reportable."),
        *recipe.of_report(report),
    ]
    document = Document(f"{result.run}, step {result.step}: {result.terms.audit}", blocks)
    return visible(document)


def _named(report: Report, suite: SuiteReport) -> list[Block]:
    return [Heading(3, suite.summary.suite)] if len(report.suites) > 1 else []


def _flaws(report: Report) -> Iterator[Block]:
    if any(suite.summary.flaws for suite in report.suites):
        yield Heading(2, "Flaws")
        for suite in report.suites:
            yield from _named(report, suite)
            yield from (*tables.flaws(suite.summary), *tables.caveats(suite.summary))


def _verdicts(report: Report) -> Iterator[Block]:
    yield Heading(2, "Verdicts")
    for suite in report.suites:
        yield from _named(report, suite)
        if suite.lost_chain:
            yield suite.lost_chain.paragraph
        yield from tables.verdicts(suite.summary.channels)
        if suite.probes:
            yield suite.probes.paragraph
        # Whoever reads only the verdicts must still meet what qualifies the scores.
        notes = (row.gmean2.note for row in suite.summary.scores if not row.is_control)
        yield from (Paragraph(note, tone="warning") for note in dict.fromkeys(notes) if note)
    yield Paragraph(
        "Brackets are 95% intervals, and every answer rests on their bounds.", tone="soft"
    )


def _gate(report: Report) -> Iterator[Block]:
    yield Heading(2, "Gate")
    yield report.gate_remark.paragraph
    checks = [check for check in report.gate.checks if check.label != "skip"]
    is_varied = len({check.suite for check in checks} - {None}) > 1
    rows: dict[str, list[list[Cell]]] = {"fail": [], "untested": [], "pass": []}
    for check in checks:
        suite = f"({check.suite})" if is_varied and check.suite else ""
        cells = [tables.answer(check.label), Cell(check.requirement, suite), Cell(check.reason)]
        rows[check.label].append(cells)
    columns = ["Result", "Requirement", "Reason"]
    if unmet := rows["fail"] + rows["untested"]:
        yield Table(columns, unmet)
    if rows["pass"]:
        yield Fold("Checks that pass", [Table(columns, rows["pass"])])


def _changes(report: Report) -> Iterator[Block]:
    yield Heading(2, "Change from the baseline")
    for suite in report.suites:
        yield from _named(report, suite)
        yield from (change.paragraph for change in suite.changes)
    for own in report.history.coverage:
        lead = f"Could {own.suite} alert? It is {own.state.replace('_', ' ')}."
        yield Paragraph(own.reason, lead, tone="plain" if own.state == "watching" else "warning")
    below = pressure.standing(report.history.alerts)
    for state in ("firing", "resolved"):
        alerts = [
            Paragraph(
                "See below." if alert in below else alert.message,
                f"Alert {alert.id}. {alert.title}.",
            )
            for alert in report.history.alerts
            if alert.state == state
        ]
        if alerts:
            title = f"The run’s {state} alerts: {len(alerts)}"
            is_open = state == "firing" and len(alerts) < 4
            yield Fold(title, alerts, is_open, on_paper=len(alerts) < 10)


def _disclosure(report: Report) -> Iterator[Block]:
    yield Heading(2, f"Pressure on the {report.result.terms.pressed}")
    tones: dict[str, Tone] = {"yes": "bad", "no": "plain", "not stated": "warning"}
    rows = [
        [Cell(s.question), Cell(s.answer.capitalize(), tone=tones[s.answer]), Cell(s.meaning)]
        for s in report.disclosure.statements
    ]
    yield Table(["Question", "Answer", "Meaning"], rows)
    yield from (Paragraph(reuse.sentence) for reuse in report.disclosure.reuse)
    pressing = sorted(pressure.standing(report.history.alerts), key=lambda a: a.state != "firing")
    for place, alert in enumerate(pressing):
        blocks: list[Block] = [Paragraph(alert.message)]
        if isinstance(pair := report.contrasts.get(alert.id), str):
            blocks.append(Paragraph(pair, tone="soft"))
        elif pair:
            blocks += quotations.of_contrast(pair)
        title = f"Alert {alert.id}, {alert.state}. {alert.title}"
        yield Fold(title, blocks, is_open=not place, on_paper=place < _PRINTED_PAIRS)


def _notes(title: str, notes: Sequence[Topic]) -> Iterator[Block]:
    yield Heading(2, title)
    yield from (Paragraph(note.text, f"{note.topic}.") for note in notes)
