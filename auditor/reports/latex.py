"""A section as LaTeX, in which no text can become a command.

It compiles alone, with only the packages of LaTeX's own distribution. Its body defines nothing, so
it can be pasted into another document.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import compress

from auditor.reports.document import Block, Cell, Document, Heading, Paragraph, Table
from auditor.reports.figures.style import Figure

_ESCAPES = {mark: f"\\{mark}" for mark in "{}$&#%_"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",  # Babel makes it a command in many languages.
    "[": "{[}",  # After a line break, these would be read as its options.
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "−": "$-$",
}
_LIGATURE = re.compile(r"(?<=[-,])(?=[-,])")
_LONGEST_WORD, _LINE = 24, 118
"""In characters. A table's line holds about so many."""
_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=2.2cm]{geometry}
\usepackage[T1]{fontenc}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\usepackage{graphicx,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setlength{\emergencystretch}{3em}"""
_UNKNOWN = r"""% pdfLaTeX prints a character that it has no font for as its code point.
\newcommand{\orcodepoint}[2]{\ifdefined\DeclareUnicodeCharacter
  \ifcsname u8:\detokenize{#1}\endcsname\else
  \DeclareUnicodeCharacter{#2}{[U+#2]\allowbreak}\fi\fi}"""


def render(document: Document, place: Callable[[str], str]) -> str:
    """`place` takes a figure's key, and gives the name of its PDF."""
    body = "\n\n".join(_block(block, place) for block in document.blocks)
    others = (rf"\orcodepoint{{{c}}}{{{ord(c):04X}}}" for c in sorted(set(body)) if not c.isascii())
    start = "% The section starts here. It needs the packages graphicx and longtable."
    lines = [_PREAMBLE, _UNKNOWN, *others, r"\begin{document}", "", start, body]
    return "\n".join([*lines, "% The section ends here.", "", r"\end{document}", ""])


def escape(text: str) -> str:
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        glue = r"\allowbreak{}" if len(word) > _LONGEST_WORD else ""
        words.append(_LIGATURE.sub("{}", glue.join(_ESCAPES.get(c, c) for c in word)))
    return " ".join(words)


def _block(block: Block, place: Callable[[str], str]) -> str:
    if isinstance(block, Heading):
        return rf"\{'sub' * (block.level - 2)}section{{{escape(block.text)}}}"
    if isinstance(block, Paragraph):
        return _led(block.lead, block.text)
    if isinstance(block, Table):
        return _table(block)
    assert isinstance(block, Figure)
    fitted = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
    return "\n".join(
        [
            r"\noindent\begin{minipage}{\linewidth}",
            rf"\includegraphics[{fitted}]{{{place(block.key)}}}\par",
            rf"{{\small {_led(f'{block.title}.', block.caption)}\par}}",
            r"\end{minipage}",
        ]
    )


def _led(lead: str, text: str) -> str:
    return (rf"\textbf{{{escape(lead)}}} " if lead else "") + escape(text)


def _table(table: Table) -> str:
    count = len(table.columns)
    columns = r"@{\hspace{0.01\linewidth}}".join(
        rf"p{{{share:.3f}\linewidth}}" for share in _shares(table)
    )
    caption = rf"\small {_led(f'{table.title}.', table.caption)}\vspace{{0.5em}}"
    head = _row([rf"\textbf{{{escape(name)}}}" for name in table.columns])
    # A star keeps a group of rows on one page, as only its first has the name.
    ends = [r" \hline" if row[0].text else "*" for row in table.rows[1:]] + [""]
    rows = [_row([*map(_cell, row)]) + end for row, end in zip(table.rows, ends, strict=True)]
    return "\n".join(
        [
            r"{\footnotesize\renewcommand{\arraystretch}{1.2}",
            rf"\begin{{longtable}}{{@{{}}{columns}@{{}}}}",
            rf"\multicolumn{{{count}}}{{@{{}}p{{\linewidth}}@{{}}}}{{{caption}}}\tabularnewline",
            rf"\hline {head} \hline \endfirsthead",
            rf"\hline {head} \hline \endhead",
            *rows,
            r"\hline",
            r"\end{longtable}",
            # Its caption has its own number, so it must not take one of the host document's.
            r"\addtocounter{table}{-1}}",
        ]
    )


def _shares(table: Table) -> list[float]:
    """Of the line. Numbers take the room that they need, and words share the rest.

    With every width given, a long table lines up after one run of LaTeX.
    """
    sizes, wraps = [], []
    for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        longest = max(len(f"{cell.text} {cell.aside}") for cell in cells)
        wraps.append(any(cell.text and not cell.is_number for cell in cells))
        sizes.append(min(max(longest, min(len(name) + 1, 14)), 30) + 1)
    wanted = sum(compress(sizes, wraps))
    scale = min((_LINE - sum(sizes) + wanted) / wanted, 1)
    fitted = [size * (scale if own else 1) for size, own in zip(sizes, wraps, strict=True)]
    return [size / sum(fitted) * (1.006 - 0.01 * len(fitted)) for size in fitted]


def _cell(cell: Cell) -> str:
    text, aside = (
        re.sub(r"-(?=\d)", "−", t) if cell.is_number else t for t in (cell.text, cell.aside)
    )
    return escape(text) + (rf" {{\scriptsize {escape(aside)}}}" if aside else "")


def _row(cells: Sequence[str]) -> str:
    return " & ".join(rf"\raggedright {cell}" for cell in cells) + r" \tabularnewline"
