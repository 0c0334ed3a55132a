"""The rows of CSV and TSV, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from auditor.core.errors import InputError
from auditor.tables import limits
from auditor.tables.files import check_lines, lines_of
from auditor.tables.rows import Row, names_of

Headerless = Callable[[list[list[str]]], list[str] | None]
"""Given a CSV's first rows, the column names if it has no header."""


def csv_rows(path: Path, content: bytes, headerless: Headerless | None) -> Iterator[Row]:
    check_lines(path, content)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS + 1))
    declared = re.match(rb'"?sep=([\t -~])"?(?=[\r\n])', content)
    # Blanking Excel's "sep=" line keeps the row numbers right.
    content = content[declared.end() :] if declared else content
    usual = "\t,;" if ".tsv" in path.name.lower() else ",;\t"
    candidates = declared[1].decode() if declared else usual
    delimiter = max(candidates, key=lambda d: _regularity(path, content, d))
    _check_size(path, content, delimiter)
    records = _records(path, content, delimiter)
    head = list(islice(records, 50))
    is_one_column = _is_one_column([len(cells) for _, cells in head])
    widest = 1 if is_one_column else max((_filled(cells) for _, cells in head), default=0)
    while len(head) > 1 and widest > 1 and _filled(head[0][1]) == 1 and head[0][1][0].strip():
        del head[0]  # A title above the table.
    if not head:
        return
    header = headerless([cells for _, cells in head]) if headerless else None
    names, spelled = names_of(head[0][0], tuple(header or head.pop(0)[1]))
    for part in (head, records):
        for where, cells in part:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{where}: {len(cells)} cells under {len(names)} columns. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            fields = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
            yield Row(where, fields, delimiter == ";", from_csv=True, spelled=spelled)


def _check_size(path: Path, content: bytes, delimiter: str) -> None:
    """Before any row is kept. A short row counts as a full one, since it is filled with blanks."""
    widest = 0
    for count, (where, cells) in enumerate(_records(path, content, delimiter, blank=True), start=1):
        if len(cells) > widest:
            limits.check_width(where, widest := len(cells))
        limits.check_values(path, count * widest)


def _records(
    path: Path, content: bytes, delimiter: str, blank: bool = False
) -> Iterator[tuple[str, list[str]]]:
    number, length = 1, 0

    def lines() -> Iterator[str]:
        # Measured on the way in: the reader would first build a row of any size.
        nonlocal length
        for line in lines_of(content):
            if (length := length + len(line)) > limits.MAX_ROW_CHARACTERS:
                limits.check_length(f"{path}, row {number}", length)
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            if cells and (blank or "".join(cells).strip()):
                yield f"{path}, row {number}", cells
            number, length = number + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: not valid CSV ({error}). Check its quotes."
        ) from None


def _regularity(path: Path, content: bytes, delimiter: str) -> tuple[int, int]:
    """How many opening rows this delimiter cuts into as many cells as the first that it cuts."""
    widths = []
    try:
        opening = content[: limits.MAX_ROW_CHARACTERS].decode(errors="ignore").encode()
        for _, cells in islice(_records(path, opening, delimiter), 50):
            widths.append(len(cells))
    except InputError:
        pass  # Judged on the rows so far; reading the file will report the fault.
    width = 0 if _is_one_column(widths) else next((width for width in widths if width > 1), 0)
    return widths.count(width), width


def _is_one_column(widths: list[int]) -> bool:
    """Too many rows have one cell for those to be titles, so the others only hold a delimiter."""
    return widths.count(1) > max(3, len(widths) / 2)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
