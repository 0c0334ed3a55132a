"""What everything printed in the terminal shares."""

from rich import box
from rich.console import Console
from rich.table import Column, Table


def plain_console() -> Console:
    # Names come from users, so Rich must not read them as markup.
    return Console(markup=False, emoji=False, highlight=False)


def headed_table(*headings: str) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
