"""Prints a result in the terminal."""

import shlex

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from auditor.records import Metric
from auditor.reports.result import Result
from auditor.reports.summary import Summary, interval, number, summarise


def print_result(result: Result) -> None:
    # Names come from users, so Rich must not read them as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    for suite in summarise(result):
        heading = f"{result.run}, step {result.step}: {suite.suite}, {suite.items:,} items"
        console.print(heading, style="bold")
        if suite.scores:
            console.print(_scores(suite))
        console.print(_facts(suite))
        for index, reason in enumerate(suite.footnotes, start=1):
            console.print(f"({index}) {reason}", style="dim")
        for caveat in suite.caveats:
            console.print(caveat, style="yellow")
        for row in suite.scores:
            if finding := row.finding:
                verdict = "predicts" if finding.predicts else "is not shown to predict"
                lead = (f"{row.label} {verdict} the behavior. ", "bold")
                console.print(Text.assemble(lead, finding.reason))
        console.print()
    command = shlex.join(["auditor", "report", result.run, "--audit", str(result.audit)])
    console.print(
        f"Brackets are 95% intervals. For the report: {command}", style="dim", soft_wrap=True
    )


def _scores(suite: Summary) -> Table:
    table = Table(
        "Monitor", "g-mean²", "At lower bound", "AUROC", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in suite.scores:
        cells = (_cell(metric, suite) for metric in (row.gmean2, row.lower, row.auroc))
        name = f"  {row.label}" if row.is_control else row.label
        table.add_row(name, *cells, style="dim" if row.is_control else "bold")
    return table


def _facts(suite: Summary) -> Table:
    table = Table("Measure", "Value", box=box.SIMPLE_HEAD, pad_edge=False)
    for text, metric in suite.facts:
        table.add_row(text, _cell(metric, suite))
    return table


def _cell(metric: Metric | None, suite: Summary) -> str:
    if metric is None:
        return ""
    if metric.reason:
        return f"not reportable({suite.footnotes.index(metric.reason) + 1})"
    return f"{number(metric, metric.value)} {interval(metric)}"
