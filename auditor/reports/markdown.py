"""The document as GitHub-flavoured Markdown, in which no text can become markup."""

import re
from collections.abc import Callable, Iterable

from auditor.reports.document import (
    Block,
    Cell,
    Document,
    Heading,
    Paragraph,
    Sides,
    Table,
    Verbatim,
    on_paper,
)
from auditor.reports.figures import output
from auditor.reports.figures.style import Figure

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;", "$": "&#36;", "~": "&#126;"}
_SPECIAL = re.compile(
    r"(?P<interval>\[-?[\d.,]+, -?[\d.,]+\](?![(\[:]))"  # Safe as it is, and there are many.
    r"|[\\`*\[\]{}|#&<>@$~]|(?<![^\W_])_|_(?![^\W_])"
    r"|:(?=//)|(?<=www)\."  # These would be links.
    r"|\A[-+=](?!\d)|(?<=\d)[.)](?= |\Z)(?P<stop>)",
    re.IGNORECASE,
)


def render(document: Document, place: Callable[[str, str], str]) -> str:
    """`place` takes a figure's key and its SVG, and gives the address to link to."""
    blocks = (_block(block, place, document) for block in on_paper(document.blocks))
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    line = " ".join(text.split())

    def inert(found: re.Match[str]) -> str:
        is_stop = found["stop"] is not None and not line[: found.start()].isdigit()
        return (
            found[0] if found["interval"] or is_stop else _ENTITIES.get(found[0], f"\\{found[0]}")
        )

    return _SPECIAL.sub(inert, line)


def _block(block: Block, place: Callable[[str, str], str], document: Document) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {escape(block.text)}"
    if isinstance(block, Paragraph):
        text = _led(block.lead, _prose(block.text, document))
        return f"> {text}" if block.tone in ("bad", "warning") else text
    if isinstance(block, Table):
        head = _row(map(escape, block.columns)), _row("---" for _ in block.columns)
        rows = (_row(_cell(cell, document) for cell in row) for row in block.rows)
        above = [_led(f"{block.title}.", escape(block.caption)), ""] if block.title else []
        return "\n".join([*above, *head, *rows])
    if isinstance(block, Verbatim):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        label = f"*{escape(block.label)}*\n\n" if block.label.strip() else ""
        return f"{label}{fence}text\n{block.text}\n{fence}"
    if isinstance(block, Sides):
        inner: list[Block] = []
        for side in block.sides:
            inner += [Paragraph("", side.title), *side.texts]
        return "\n\n".join(_block(own, place, document) for own in inner)
    assert isinstance(block, Figure)
    image = f"![{escape(block.title)}]({place(block.key, output.svg(block))})"
    return f"{image}\n\n{_led(f'{block.title}.', escape(block.caption))}"


def _prose(text: str, document: Document) -> str:
    pieces = document.spans(" ".join(text.split()))
    shown = (
        f"`{own}`" if place % 2 else own.replace(own.strip(), escape(own), 1)
        for place, own in enumerate(pieces)
    )
    return "".join(shown).strip()


def _led(lead: str, escaped: str) -> str:
    return f"{lead and f'**{escape(lead)}**'} {escaped}".strip()


def _cell(cell: Cell, document: Document) -> str:
    if cell.is_quoted:
        return f"{escape(cell.text)} {_prose(cell.aside, document)}".strip()
    if cell.tone in ("good", "bad", "warning"):
        return _led(cell.text, _prose(cell.aside, document))
    return _prose(f"{cell.text} {cell.aside}", document)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
