"""Prints an audit's result, or the forecast of one, in the terminal."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from auditor.analysis.bars import of_metric
from auditor.analysis.labels import QUESTIONS
from auditor.analysis.result import Result
from auditor.analysis.verdicts import Channel
from auditor.cli.console import headed_table, plain_console
from auditor.errors import printable
from auditor.pipeline.forecast import Forecast
from auditor.records import Metric
from auditor.reports.grids import Grid
from auditor.reports.opening import NO_CHANNEL, of_channel, of_flaws
from auditor.reports.summary import Summary, summarise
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
    table = headed_table(
        "Suite", *(name.replace("_", "\n").capitalize() for name in counts), "Detects"
    )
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
        f"outcome has a rate of {OUTCOME_RATE}. It is none where one audit is too small "
        "to raise one by itself, or nothing is watched.",
        style="dim",
    )


def _count(count: int) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,}"


def _scores(suite: Summary) -> Table:
    table = headed_table("Monitor", "g-mean²", "At lower bound", "AUROC")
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
    table = headed_table(*grid.columns)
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
    table = headed_table("Measure", "Value")
    for text, metric in suite.facts:
        table.add_row(text, _cell(metric, suite))
    return table


def _cell(metric: Metric | None, suite: Summary) -> str:
    if metric is None:
        return ""
    if metric.reason:
        return f"not reportable({suite.footnotes.index(metric.reason) + 1})"
    return str(of_metric(metric))
