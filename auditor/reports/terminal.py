"""An audit's result in the terminal, from the same blocks as its report."""

import shlex
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from auditor.analysis.result import Result
from auditor.core.errors import printable
from auditor.reports.document import Block, Cell, Heading, Paragraph, Table
from auditor.reports.sections import tables
from auditor.reports.summary import summarise

_STYLES = {"soft": "dim", "strong": "bold", "bad": "red", "warning": "yellow"}


def print_result(result: Result) -> None:
    show(_blocks(result))
    command = shlex.join(["auditor", "report", result.run, "--audit", str(result.audit)])
    last = f"Brackets are 95% intervals. For the report: {command}"
    Console().print(_text(last, "dim"), soft_wrap=True)


def show(blocks: Iterable[Block]) -> None:
    console = Console()
    for block in blocks:
        if isinstance(block, Heading) or (isinstance(block, Paragraph) and block.lead):
            console.print()
        console.print(_drawn(block, console.width))


def _blocks(result: Result) -> Iterator[Block]:
    for summary in summarise(result):
        audited = f"{result.run}, step {result.step}{result.planned.via}"
        yield Heading(2, f"{audited}: {summary.suite}, {summary.size}")
        for part in (tables.scores, tables.unreported, tables.caveats, tables.findings):
            yield from part(summary)
        yield from tables.verdicts(summary.channels)
        if summary.flaws:
            yield from tables.flaws(summary)
    yield from tables.usage(result)
    if result.sample:
        yield Paragraph(f"{result.sample.sentence} `--transcripts all` keeps all.", tone="soft")


def _drawn(block: Block, width: int) -> RenderableType:
    if isinstance(block, Heading):
        return _text(block.text, "bold")
    if isinstance(block, Paragraph):
        parts = _text(block.lead, "bold"), _text(block.text)
        return Text(" ", _STYLES.get(block.tone, "")).join(filter(None, parts))
    assert isinstance(block, Table)
    kept = slice(-1 if block.ends_spare else None)
    columns = [Column(_text(name), overflow="fold") for name in block.columns[kept]]
    table = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    # Four intervals don't fit across 80 columns, so each goes under its value.
    gap = "\n" if len(columns) > 4 and width < 110 else " "
    for row in block.rows:
        table.add_row(*(_cell(cell, gap) for cell in row[kept]))
    return table


def _cell(cell: Cell, gap: str) -> Text:
    parts = map(_text, filter(None, (cell.text, cell.aside)))
    return Text(gap, _STYLES.get(cell.tone, "")).join(parts)


def _text(words: str, style: str = "") -> Text:
    """Unlike a plain string, it is never read as markup."""
    return Text(printable(words), style)
