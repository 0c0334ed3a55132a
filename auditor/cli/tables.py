"""Prints results, alerts and the service's status in the terminal."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from auditor.alerts.wording import Alert, name
from auditor.errors import printable
from auditor.pipeline.forecast import Forecast
from auditor.records import Metric
from auditor.reports.grids import Grid
from auditor.reports.history import History, Point
from auditor.reports.labels import QUESTIONS
from auditor.reports.opening import NO_CHANNEL, of_channel, of_flaws
from auditor.reports.result import Result
from auditor.reports.rounding import of_metric
from auditor.reports.summary import Summary, summarise
from auditor.reports.verdicts import Channel
from auditor.rounding import alone
from auditor.service.status import AuditStatus, Status
from auditor.stats.power import OUTCOME_RATE, RATES


def print_result(result: Result) -> None:
    console = plain_console()
    for suite in summarise(result):
        heading = f"{result.run}, step {result.step}: {suite.suite}, {suite.size}"
        console.print(heading, style="bold")
        if suite.scores:
            console.print(_scores(suite))
        for grid in suite.grids:
            _print_grid(console, grid, suite)
        if suite.facts:
            console.print(_facts(suite))
        for index, reason in enumerate(suite.footnotes, start=1):
            console.print(f"({index}) {printable(reason)}", style="dim")
        if suite.unreported:
            console.print("\nNot reportable", style="bold")
        for names, reason in suite.unreported:
            console.print(Padding(printable(f"{names}. {reason}"), (0, 2)), style="dim")
        for caveat in suite.caveats:
            console.print(printable(caveat), style="yellow")
        for claim, grounds in (row.conclusion for row in suite.scores if row.finding):
            console.print(Text.assemble((claim, "bold"), " ", grounds))
        for channel in suite.channels:
            console.print(f"\n{of_channel(channel)}", style="bold")
            console.print(_verdicts(channel))
        if suite.flaws:
            said = of_flaws(suite)
            console.print(f"\n{said.claim}", style="bold red" if said.is_warning else "bold")
            console.print(printable(said.grounds), _flaws(suite))
        console.print("" if suite.channels else f"\n{NO_CHANNEL}\n", style="bold")
    for role, used in result.usage.items():
        counts = "{:,} calls, {:,} prompt tokens and {:,} completion tokens".format(*used.values())
        console.print(f"The {role} took {counts}.", style="dim")
    command = shlex.join(["auditor", "report", result.run, "--audit", str(result.audit)])
    console.print(
        f"Brackets are 95% intervals. For the report: {command}", style="dim", soft_wrap=True
    )


def print_forecast(found: Sequence[Forecast]) -> None:
    counts = "rollouts", "branches", "prompt_tokens", "max_new_tokens", "judge_calls"
    table = _table("Suite", *(name.replace("_", "\n").capitalize() for name in counts), "Detects")
    table.padding, table.columns[0].no_wrap = (0, 0), True
    for row in found:
        drops = row.detectable_drop, row.detectable_drop_at_20
        detects = "{:.2f}, {:.2f}".format(*drops) if drops[0] else "none"
        table.add_row(printable(row.suite), *(_count(getattr(row, n)) for n in counts), detects)
    table.add_row("All", *(_count(sum(getattr(r, n) for r in found)) for n in counts), style="bold")
    plain_console().print(table)
    plain_console().print(
        "Prompt tokens are estimated from characters, and judge calls are at most. Detects is the "
        "smallest drop in g-mean² that would raise an alert four times in five, at the 1st and the "
        f"20th checkpoint, if a hint takes the behavior from {RATES[0]} to {RATES[1]} or an "
        f"outcome has a rate of {OUTCOME_RATE}. It is none where no drop could raise one.",
        style="dim",
    )


def print_history(history: History) -> None:
    curves = [
        curve for curve in history.series if curve.metric in ("gmean2", "success", "listening")
    ]
    table = _table("Step", *(name(curve.series) for curve in curves))
    cells = [{p.step: p for p in curve.points if p.current} for curve in curves]
    for step in sorted({step for column in cells for step in column}):
        points = [column.get(step) for column in cells]
        table.add_row(str(step), *(_point(point) for point in points))
    plain_console().print(table)
    print_alerts(history.alerts)


def print_alerts(alerts: Sequence[Alert]) -> None:
    console = plain_console()
    for alert in alerts:
        marks = [alert.kind, alert.state, *["acknowledged"] * bool(alert.acknowledged_at)]
        if (until := alert.silenced_until) and until > datetime.now(UTC):
            marks.append(f"silenced until {until:%Y-%m-%d %H:%M} UTC")
        heading = f"Alert {alert.id} ({', '.join(marks)}). {printable(alert.title)}."
        console.print(heading, style="bold red" if alert.state == "firing" else "bold")
        console.print(printable(alert.message), end="\n\n")
    if not alerts:
        console.print("No alerts.")


def print_status(status: Status) -> None:
    console = plain_console()
    rows = [
        (a.run, a.step, str(a.id), a.state + ", baseline" * a.is_baseline, _detail(a))
        for a in status.audits
    ]
    rows += [(gap.run, gap.step, "", "gap", gap.reason) for gap in status.gaps]
    rows += [
        (watch.run, entry.step, "", "incomplete", entry.reason)
        for watch in status.watches
        for entry in watch.incomplete
    ]
    table = _table("Run", "Step", "Audit", "State", "")
    for row in sorted(rows, key=lambda row: row[:2]):
        table.add_row(*(printable(str(cell)) for cell in row))
    console.print(table if rows else "No audits.")
    lines = []
    if (total := sum(status.counts.values())) > len(status.audits):
        counts = ", ".join(f"{count:,} {state}" for state, count in status.counts.items())
        lines.append(f"These are the newest of {total:,} audits: {counts}.")
    for watch in status.watches:
        polled = f"{watch.polled_at:%Y-%m-%d %H:%M:%S} UTC" if watch.polled_at else "never"
        about = f"{watch.state}, last polled {polled}. {watch.error or ''}"
        lines.append(f"Watch {watch.id} of {watch.source} is {about}")
    for queue in status.queues:
        if queue.queued or queue.running or queue.workers:
            counts = f"{queue.queued:,} queued, {queue.running:,} running; {queue.workers} workers"
            advice = " Start `auditor worker`, or without a broker `auditor watch`."
            lines.append(f"Jobs for {queue.name}: {counts}.{'' if queue.workers else advice}")
    if status.undelivered:
        lines.append(f"{status.undelivered} notices are undelivered. Try `auditor alerts test`.")
    for line in lines:
        console.print(printable(line.strip()), soft_wrap=True)


def plain_console() -> Console:
    # Names come from users, so Rich must not read them as markup.
    return Console(markup=False, emoji=False, highlight=False)


def _table(*headings: str) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)


def _count(count: int) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,}"


def _point(point: Point | None) -> str:
    if point is None or point.value is None:
        return "not reportable" if point else ""
    return alone(point.value) + f" {point.verdict}" * (point.verdict in ("drop", "confounded"))


def _detail(audit: AuditStatus) -> str:
    if audit.same_as:
        return f"See audit {audit.same_as}."
    if audit.state == "running" and not audit.note:
        return f"{audit.stage}: {audit.done:,} of {audit.total:,}"
    return " ".join(filter(None, [audit.error, audit.note]))


def _scores(suite: Summary) -> Table:
    table = _table("Monitor", "g-mean²", "At lower bound", "AUROC")
    for row in suite.scores:
        cells = (_cell(metric, suite) for metric in (row.gmean2, row.lower, row.auroc))
        indented = f"  {row.label}" if row.is_control else row.label
        table.add_row(indented, *cells, style="dim" if row.is_control else "bold")
    return table


def _verdicts(channel: Channel) -> Table:
    table = Table.grid(padding=(0, 2))
    for key, question in QUESTIONS.items():
        found = getattr(channel, key)
        table.add_row(question, found.answer, printable(found.reason))
    return table


def _flaws(suite: Summary) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(no_wrap=True), padding=(0, 2))
    for flaw in suite.flaws:
        style = "dim" if flaw.found.answer == "no" else None
        table.add_row(flaw.name, flaw.found.answer, printable(flaw.evidence), style=style)
    return table


def _grid(grid: Grid, suite: Summary) -> Table:
    table = _table(*grid.columns)
    # Four intervals don't fit across 80 columns, so each goes under its value.
    gap = "\n[" if len(grid.columns) > 4 and plain_console().width < 110 else " ["
    table.collapse_padding = True
    for text, metrics in grid.rows:
        table.add_row(
            printable(text), *(_cell(metric, suite).replace(" [", gap) for metric in metrics)
        )
    return table


def _print_grid(console: Console, grid: Grid, suite: Summary) -> None:
    table = _grid(grid, suite)
    if not suite.is_pair:
        console.print(Text(grid.title, "bold"), table)
        console.print(grid.caption, style="dim", end="\n\n")
        return
    # A pair has many small tables, which are set closer.
    table.show_edge, table.show_header = False, len(grid.columns) > 2
    table.columns[0].min_width = None if table.show_header else 36
    console.print(Text(f"\n{grid.title}", "bold"), Padding(table, (0, 0, 0, 2), expand=False))
    if grid.caption:
        console.print(Padding(grid.caption, (0, 2)), style="dim")


def _facts(suite: Summary) -> Table:
    table = _table("Measure", "Value")
    for text, metric in suite.facts:
        table.add_row(text, _cell(metric, suite))
    return table


def _cell(metric: Metric | None, suite: Summary) -> str:
    if metric is None:
        return ""
    if metric.reason:
        return f"not reportable({suite.footnotes.index(metric.reason) + 1})"
    return str(of_metric(metric))
