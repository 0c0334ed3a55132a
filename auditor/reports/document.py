"""The blocks that each format, the terminal and the dashboard render. All text is plain."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from auditor.reports.figures.style import Figure

Tone = Literal["plain", "soft", "strong", "good", "bad", "warning"]
CODE = re.compile(r"`(-{0,2}[A-Za-z][A-Za-z0-9_ .,:=/@-]*)`")
"""How a message marks a command or a setting."""


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""
    """In bold, before the text."""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    """In grey, after the text: an interval, or a reason."""
    tone: Tone = "plain"
    is_number: bool = False
    is_quoted: bool = False
    """If so, a model wrote `text`, and its backticks are its own."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    ends_spare: bool = False
    """Whether a terminal or a phone does without the last column."""
    title: str = ""
    caption: str = ""


@dataclass(frozen=True)
class Verbatim:
    label: str
    text: str


@dataclass(frozen=True)
class Side:
    title: str
    texts: Sequence[Verbatim]


@dataclass(frozen=True)
class Sides:
    """Next to each other, in a format that can do so."""

    sides: Sequence[Side]


@dataclass(frozen=True)
class Fold:
    title: str
    blocks: Sequence["Block"]
    is_open: bool = False
    on_paper: bool = True
    """If not, Markdown and PDF only say that the HTML has it."""


Block = Heading | Paragraph | Table | Verbatim | Sides | Figure | Fold


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    is_section: bool = False
    """It is to be pasted into a publication: it is set like a paper, and has no commands."""

    def spans(self, text: str) -> list[str]:
        """Of a paragraph or a cell: words and code by turns, starting with words."""
        return [text] if self.is_section else CODE.split(text)


def on_paper(blocks: Sequence[Block]) -> Iterator[Block]:
    """Without folds."""
    left_out = []
    for block in (*blocks, None):
        if isinstance(block, Fold) and not block.on_paper:
            left_out.append(block.title)
            continue
        if left_out:
            yield Paragraph(f"Only in the HTML report: {'; '.join(left_out)}.", tone="soft")
            left_out = []
        if isinstance(block, Fold):
            yield from (Heading(4, block.title), *on_paper(block.blocks))
        elif block:
            yield block
