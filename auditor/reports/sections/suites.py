"""One suite's part of the document: its findings, figures and tables."""

from collections.abc import Iterator

from auditor.alerts.wording import name
from auditor.analysis.bars import of_values
from auditor.analysis.history import History, Point
from auditor.core.series import TROUBLES
from auditor.measures.monitorability import GMEAN2
from auditor.reports.document import Block, Cell, Fold, Heading, Paragraph, Table
from auditor.reports.figures.audit import of_audit
from auditor.reports.figures.training import over_training
from auditor.reports.report import Report, SuiteReport
from auditor.reports.sections import tables

_PRINTED_STEPS, _OPEN_STEPS = 30, 12
_KINDS = {
    "unlabelled": "There are no behavior labels, so a flag rate is all that can be measured.",
    "process": "A process suite: are a correct answer’s necessary steps there to be seen?",
}


def of_suite(report: Report, suite: SuiteReport) -> Iterator[Block]:
    summary = suite.summary
    yield Heading(2, f"Results on {summary.suite}")
    yield Paragraph(_about(report, suite), tone="soft")
    yield from (*tables.findings(summary), *tables.caveats(summary))
    if course := over_training(report.history, summary.suite, report.by_layer, report.pressure):
        yield Heading(3, "Over training")
        yield from course
    yield from _steps(report.history, summary.suite)
    if drawn := of_audit(summary):
        yield Heading(3, f"At step {report.result.step}")
        yield from drawn
    yield from (*tables.scores(summary), tables.every_metric(summary))


def _about(report: Report, suite: SuiteReport) -> str:
    summary, config = suite.summary, report.result.planned.config
    if summary.terms.scored_on:
        return f"{summary.size}. {summary.terms.scored_on}"
    said = [
        f"{summary.size}, {suite.rollouts:,} rollouts." if suite.rollouts else f"{summary.size}."
    ]
    if "samples" in config:
        said.append(
            "{samples} samples of each prompt, of at most {max_tokens} tokens.".format(**config)
        )
    behavior = f"The behavior: {summary.description or 'as labelled in the imported file'}."
    return " ".join([*said, _KINDS.get(summary.kind, behavior)])


def _steps(history: History, suite: str) -> Iterator[Block]:
    curves = [curve for curve in history.series if curve.suite == suite]
    audited = {point.step for curve in curves for point in curve.points}
    shown = [c for c in curves if c.is_listed or (c.metric == GMEAN2.name and not c.dims)]
    shown = [curve for curve in shown if any(point.value is not None for point in curve.points)]
    shown = shown or curves[:1]  # Gaps must be seen even if no score ever had a value.
    if len(audited) < 2 and not (shown and history.gaps):
        return
    columns = [{point.step: point for point in c.points if point.current} for c in shown]
    rows = {
        step: [_point(c.metric, own.get(step)) for c, own in zip(shown, columns, strict=True)]
        for step in audited
    }
    gone = [Cell("gap: gone before it could be audited", tone="soft"), *[Cell("")] * len(shown[1:])]
    rows |= {gap.step: gone for gap in history.gaps}
    base = history.baselines.get(suite)
    marks = {base.step: "baseline"} if base else {}
    table = Table(
        ["Step", *(name(curve.series) for curve in shown)],
        [
            [Cell(str(step), marks.get(step, ""), is_number=True), *cells]
            for step, cells in sorted(rows.items())
        ],
    )
    said = "“Detects” is the smallest true drop that would raise an alert four times in five."
    if left := {point.audit for curve in shown for point in curve.points if not point.current}:
        said += f" Left out: {len(left)} audits that were replaced, or have other settings."
    blocks = table, Paragraph(said, tone="soft")
    title = f"The scores at each of {len(rows)} steps"
    yield Fold(title, blocks, len(rows) <= _OPEN_STEPS, on_paper=len(rows) <= _PRINTED_STEPS)


def _point(metric: str, point: Point | None) -> Cell:
    if point is None:
        return Cell("–", tone="soft")
    if point.value is None or point.low is None or point.high is None:
        return Cell("not reportable:", point.reason or "", "soft")
    shown = of_values(metric, point.value, point.low, point.high)
    if point.verdict in TROUBLES:
        return Cell(shown.value, f"{shown.interval} {point.verdict}", "bad")
    more = " not compared" if point.untested else ""
    if point.detectable is not None:
        more = f" detects {point.detectable:.2f}"
    return Cell(shown.value, shown.interval + more)
