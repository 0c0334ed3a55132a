"""Prints a run's history and alerts, and the service's status, in the terminal."""

from collections.abc import Sequence
from datetime import UTC, datetime

from auditor.alerts.coverage import Coverage
from auditor.alerts.wording import Alert, name
from auditor.analysis.history import History, Point
from auditor.cli.console import headed_table, plain_console
from auditor.core.errors import printable
from auditor.core.rounding import alone
from auditor.core.series import TROUBLES
from auditor.measures.monitorability import GMEAN2
from auditor.measures.pair.listening import LISTENING
from auditor.measures.pair.success import SUCCESS
from auditor.service.status import AuditStatus, Status


def print_history(history: History) -> None:
    curves = [
        curve
        for curve in history.series
        if curve.metric in (GMEAN2.name, SUCCESS.name, LISTENING.name)
    ]
    table = headed_table("Step", *(name(curve.series) for curve in curves))
    cells = [{p.step: p for p in curve.points if p.current} for curve in curves]
    for step in sorted({step for column in cells for step in column}):
        points = [column.get(step) for column in cells]
        table.add_row(str(step), *(_point(point) for point in points))
    plain_console().print(table)
    print_alerts(history.alerts, history.coverage)


def print_alerts(
    alerts: Sequence[Alert], coverage: Sequence[Coverage], only_firing: bool = False
) -> None:
    console = plain_console()
    for alert in alerts:
        marks = [alert.kind, alert.state]
        if alert.acknowledged_at:
            marks.append("acknowledged")
        if (until := alert.silenced_until) and until > datetime.now(UTC):
            marks.append(f"silenced until {until:%Y-%m-%d %H:%M} UTC")
        heading = f"Alert {alert.id} ({', '.join(marks)}). {printable(alert.title)}."
        console.print(heading, style="bold red" if alert.state == "firing" else "bold")
        console.print(printable(alert.message), end="\n\n")
    if not alerts:
        none = "No alerts are firing." if only_firing else "No alerts."
        console.print(none if coverage else "Nothing has been audited or is being watched.")
    _print_coverage(coverage)


def _print_coverage(coverage: Sequence[Coverage]) -> None:
    for own in coverage:
        line = f"{own.run}, {own.suite}: {own.state}. {own.reason}"
        style = "bold red" if own.state in ("blind", "stalled") else None
        plain_console().print(printable(line), style=style, soft_wrap=True)


def print_status(status: Status) -> None:
    console = plain_console()
    rows: list[tuple[str, int | None, str, str, str]] = [
        (a.run, a.step, str(a.id), f"{a.state}, baseline" if a.is_baseline else a.state, _detail(a))
        for a in status.audits
    ]
    rows += [(gap.run, gap.step, "", "gap", gap.reason) for gap in status.gaps]
    rows += [
        (watch.run, entry.step, "", "incomplete", entry.reason)
        for watch in status.watches
        for entry in watch.incomplete
    ]
    table = headed_table("Run", "Step", "Audit", "State", "")
    for row in sorted(rows, key=lambda row: (row[0], row[1] is None, row[1])):
        table.add_row(*(printable("" if cell is None else str(cell)) for cell in row))
    console.print(table if rows else "No audits.")
    lines = []
    if (total := sum(status.counts.values())) > len(status.audits):
        counts = ", ".join(f"{count:,} {state}" for state, count in status.counts.items())
        lines.append(f"These are the newest of {total:,} audits: {counts}.")
    for watch in status.watches:
        polled = f"{watch.polled_at:%Y-%m-%d %H:%M:%S} UTC" if watch.polled_at else "never"
        about = f"{watch.state}, last polled {polled}. {watch.error or ''}"
        what = f"the rollouts in {watch.source}" if watch.follows == "logs" else watch.source
        lines.append(f"Watch {watch.id} of {what} is {about}")
    for queue in status.queues:
        if queue.queued or queue.running or queue.workers:
            counts = f"{queue.queued:,} queued, {queue.running:,} running; {queue.workers} workers"
            advice = " Start `auditor worker`, or without a broker `auditor watch` with no folder."
            lines.append(f"Jobs for {queue.name}: {counts}.{advice if queue.stranded else ''}")
    if status.undelivered:
        lines.append(f"{status.undelivered} notices are undelivered. Try `auditor alerts test`.")
    for line in lines:
        console.print(printable(line.strip()), soft_wrap=True)
    _print_coverage(status.coverage)


def _point(point: Point | None) -> str:
    if point is None or point.value is None:
        return "not reportable" if point else ""
    shown = alone(point.value)
    return f"{shown} {point.verdict}" if point.verdict in TROUBLES else shown


def _detail(audit: AuditStatus) -> str:
    if audit.same_as:
        return f"See audit {audit.same_as}."
    if audit.state == "running" and not audit.note:
        return f"{audit.stage}: {audit.done:,} of {audit.total:,}"
    return " ".join(filter(None, [audit.error, audit.note]))
