"""The part of the document that says which phrases changed at an alert. They are model text."""

from collections.abc import Iterator

from auditor.analysis.changed_phrases import ChangedPhrases
from auditor.analysis.phrases import Rate
from auditor.core.rounding import rounded
from auditor.reports.document import Block, Cell, Fold, Heading, Paragraph, Table
from auditor.reports.report import Report

_PRINTED = 3


def of_report(report: Report) -> Iterator[Block]:
    if report.wording:
        yield Heading(2, "What changed in the reasoning")
    alerts = {alert.id: alert for alert in report.history.alerts}
    for place, (number, wording) in enumerate(report.wording.items()):
        title = f"Alert {number}, {alerts[number].state}. {alerts[number].title}"
        yield Fold(title, of_alert(wording), is_open=not place, on_paper=place < _PRINTED)


def of_alert(wording: ChangedPhrases) -> list[Block]:
    rows = [
        [
            Cell(f"“{own.text}”", is_quoted=True),
            Cell(own.change),
            *map(_cell, (own.before, own.after)),
        ]
        for own in wording.phrases
    ]
    columns = ["Phrase", "Change", f"Before, {wording.before}", f"After, {wording.after}"]
    tables = [Table(columns, rows)] if rows else []
    return [Paragraph(wording.summary), *tables, Paragraph(" ".join(wording.notes), tone="soft")]


def _cell(rate: Rate) -> Cell:
    shown = rounded(rate.value, rate.low, rate.high)
    return Cell(shown.value, shown.interval, is_number=True)
