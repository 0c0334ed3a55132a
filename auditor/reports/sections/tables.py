"""A suite's tables, laid out once for the report, the terminal and the dashboard."""

from collections.abc import Iterator, Mapping, Sequence

from auditor.analysis.bars import of_metric
from auditor.analysis.labels import QUESTIONS
from auditor.analysis.result import Result
from auditor.analysis.verdicts import Channel
from auditor.core.records import Metric
from auditor.measures.monitorability import AUROC, GMEAN2, GMEAN2_LOWER
from auditor.reports import opening
from auditor.reports.document import Block, Cell, Fold, Heading, Paragraph, Table, Tone
from auditor.reports.summary import Summary, full_name

_TONES: dict[str, Tone] = {"yes": "good", "pass": "good", "no": "bad", "fail": "bad"}
_FLAWED: dict[str, Tone] = {"yes": "bad", "no": "good"}


def scores(summary: Summary) -> Iterator[Block]:
    """Its tables, and then why each number that they lack is not reportable."""
    reasons = summary.footnotes
    if summary.scores:
        yield from (Heading(3, "Monitors beside their controls"), _monitors(summary, reasons))
    for grid in summary.grids:
        rows = [[Cell(text), *(_cell(m, reasons) for m in cells)] for text, cells in grid.rows]
        yield from (Heading(3, grid.title), Table(grid.columns, rows))
        if grid.caption:
            yield Paragraph(grid.caption, tone="soft")
    if summary.facts:
        yield from (Heading(3, "Other measures"), _values("Measure", summary.facts, reasons))
    yield from (Paragraph(f"({n}) {reason}", tone="soft") for n, reason in enumerate(reasons, 1))


def unreported(summary: Summary) -> Iterator[Block]:
    if summary.unreported:
        yield Heading(3, "Not reportable")
    yield from (Paragraph(f"{names}. {why}", tone="soft") for names, why in summary.unreported)


def every_metric(summary: Summary) -> Fold:
    named = [(full_name(m), m) for m in sorted(summary.metrics, key=lambda m: m.metric)]
    title = f"All {len(named):,} metrics, as in the CSV"
    return Fold(title, [_values("Metric", named)], on_paper=False)


def findings(summary: Summary) -> Iterator[Block]:
    for claim, grounds in (row.conclusion for row in summary.scores if row.finding):
        yield Paragraph(grounds, claim)


def caveats(summary: Summary) -> Iterator[Block]:
    yield from map(Paragraph, summary.samples)
    yield from (Paragraph(caveat, tone="warning") for caveat in summary.caveats)


def usage(result: Result, aside: str = "") -> Iterator[Block]:
    for role, used in result.usage.items():
        counts = "{:,} calls, {:,} prompt tokens and {:,} completion tokens".format(*used.values())
        yield Paragraph(f"The {role} took {counts}{aside}.", tone="soft")


def verdicts(channels: Sequence[Channel]) -> Iterator[Block]:
    if not channels:
        yield Paragraph("", opening.NO_CHANNEL, "warning")
    for channel in channels:
        answers = {text: getattr(channel, name) for name, text in QUESTIONS.items()}
        yield Paragraph("", opening.of_channel(channel))
        rows = [[Cell(text), answer(a.answer), Cell(a.reason)] for text, a in answers.items()]
        yield Table(["Question", "Answer", "Evidence"], rows)


def flaws(summary: Summary) -> Iterator[Block]:
    yield opening.of_flaws(summary).paragraph
    rows = [
        [Cell(flaw.title), answer(flaw.found.answer, _FLAWED), Cell(flaw.evidence)]
        for flaw in summary.flaws
    ]
    yield Table(["Flaw", "Found?", "Evidence"], rows)


def answer(word: str, tones: Mapping[str, Tone] = _TONES) -> Cell:
    return Cell(word.capitalize(), tone=tones.get(word, "warning"))


def _monitors(summary: Summary, reasons: Sequence[str]) -> Table:
    columns = {GMEAN2.name: GMEAN2.label, "lower": GMEAN2_LOWER.label, AUROC.name: AUROC.label}
    if not summary.is_intervention:
        del columns["lower"]
    rows = [
        [
            Cell(row.label, tone="soft" if row.is_control else "strong", is_number=True),
            *(_cell(getattr(row, name), reasons) for name in columns),
            Cell(row.sees, tone="soft"),
        ]
        for row in summary.scores
    ]
    return Table(["Monitor", *columns.values(), "Sees"], rows, ends_spare=True)


def _values(what: str, named: Sequence[tuple[str, Metric]], reasons: Sequence[str] = ()) -> Table:
    rows = [
        [Cell(name), _cell(metric, reasons), Cell(f"{metric.support:,}" if metric.support else "")]
        for name, metric in named
    ]
    return Table([what, "Value", "Items"], rows, ends_spare=True)


def _cell(metric: Metric | None, reasons: Sequence[str]) -> Cell:
    if metric is None:
        return Cell("")
    if metric.reason in reasons:
        mark = f"({reasons.index(metric.reason) + 1})"
        return Cell("not reportable", mark, "soft", is_number=True)
    if metric.reason:
        return Cell("not reportable:", metric.reason, "soft")
    shown = of_metric(metric)
    return Cell(shown.value, shown.interval, is_number=True)
