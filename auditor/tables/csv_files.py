"""The rows of CSV and TSV, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from auditor.core.errors import InputError
from auditor.tables import limits
from auditor.tables.files import check_lines, lines_of, not_utf8
from auditor.tables.rows import Record, Row, names_of

Headerless = Callable[[list[list[str]]], list[str] | None]
"""Given a CSV's first rows, the column names if it has no header."""

_DECLARED = re.compile(rb'\A"?sep=([\t -~])"?(?=[\r\n])')


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: tuple[str, ...]
    spelled: tuple[str, ...]
    number: int
    """Of the last row that is above the table's own."""

    @classmethod
    def of(cls, path: Path, content: bytes, headerless: Headerless | None) -> "Header | None":
        """From a file's opening. None if that is blank."""
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS + 1))
        declared = _DECLARED.match(content)
        # Blanking Excel's "sep=" line keeps the row numbers right.
        content = content[declared.end() :] if declared else content
        usual = "\t,;" if ".tsv" in path.name.lower() else ",;\t"
        candidates = declared[1].decode() if declared else usual
        delimiter = max(candidates, key=lambda d: _regularity(path, content, d))
        head: list[tuple[int, list[str]]] = []
        try:
            for record in islice(_records(path, content, delimiter), 50):
                limits.check_width(f"{path}, row {record[0]}", len(record[1]))
                head.append(record)
        except InputError:  # A later row's fault is reported when that is read.
            if not head:
                raise
        is_one_column = _is_one_column([len(cells) for _, cells in head])
        widest = 1 if is_one_column else max((_filled(cells) for _, cells in head), default=0)
        while len(head) > 1 and widest > 1 and _filled(head[0][1]) == 1 and head[0][1][0].strip():
            del head[0]  # A title above the table.
        if not head:
            return None
        number, given = head[0][0], headerless and headerless([cells for _, cells in head])
        names = names_of(f"{path}, row {number}", tuple(given or head[0][1]))
        return cls(delimiter, *names, number - 1 if given else number)

    def row(self, where: str, cells: list[str]) -> Row:
        if any(cell.strip() for cell in cells[len(self.names) :]):
            raise InputError(
                f"{where}: {len(cells)} cells under {len(self.names)} columns. "
                f"Put quotes around text that holds {self.delimiter!r}."
            )
        cells += [""] * (len(self.names) - len(cells))
        fields = dict(zip(self.names, cells, strict=False))
        return Row(where, fields, self.delimiter == ";", from_csv=True, spelled=self.spelled)

    def records(self, path: Path, lines: Iterator[bytes], number: int) -> Iterator[Record]:
        """A row that can't be read spoils no other, unless its quotes take them in."""
        name, was_full, has_run_out = str(path), False, False
        taken: list[bytes] = []

        def decoded() -> Iterator[str]:
            nonlocal has_run_out
            length = 0
            for line in lines:
                length = len(text := line.decode(errors="replace")) + (length if taken else 0)
                taken.append(line)
                limits.check_length(where, length)
                yield text.removeprefix("\ufeff") if number == 1 else text
            has_run_out = True

        reader = _reader(decoded(), self.delimiter)
        while True:
            where = f"{name}, row {number}"
            row: Row | InputError | None = None
            try:
                if (cells := next(reader, None)) is None:
                    return
                if number > self.number and "".join(cells).strip():
                    is_full = len(cells) >= len(self.names)
                    if was_full and not (is_full or taken[-1].endswith(b"\n")):
                        raise InputError(f"{where}: the file ends in the middle of this row.")
                    row, was_full = self.row(where, cells), is_full
                b"".join(taken).decode()
            except UnicodeDecodeError:
                row = not_utf8(where)
            except csv.Error as error:
                row = _invalid(where, error) if number > self.number else None
            except InputError as error:
                row, reader = error, _reader(decoded(), self.delimiter)
            text = b"".join(taken)
            yield Record(number, text, row, text.endswith(b"\n") and not has_run_out)
            taken.clear()
            number += 1


def csv_rows(path: Path, content: bytes, headerless: Headerless | None) -> Iterator[Row]:
    check_lines(path, content)
    if not (header := Header.of(path, content, headerless)):
        return
    content = _DECLARED.sub(b"", content)
    _check_size(path, content, header.delimiter)
    for number, cells in _records(path, content, header.delimiter):
        if number > header.number:
            yield header.row(f"{path}, row {number}", cells)


def _check_size(path: Path, content: bytes, delimiter: str) -> None:
    """Before any row is kept. A short row counts as a full one, since it is filled with blanks."""
    widest = 0
    for count, (number, cells) in enumerate(_records(path, content, delimiter, True), start=1):
        if len(cells) > widest:
            limits.check_width(f"{path}, row {number}", widest := len(cells))
        limits.check_values(path, count * widest)


def _records(
    path: Path, content: bytes, delimiter: str, blank: bool = False
) -> Iterator[tuple[int, list[str]]]:
    number, length = 1, 0

    def lines() -> Iterator[str]:
        # Measured on the way in: the reader would first build a row of any size.
        nonlocal length
        for line in lines_of(content):
            if (length := length + len(line)) > limits.MAX_ROW_CHARACTERS:
                limits.check_length(f"{path}, row {number}", length)
            yield line

    try:
        for cells in _reader(lines(), delimiter):
            if cells and (blank or "".join(cells).strip()):
                yield number, cells
            number, length = number + 1, 0
    except csv.Error as error:
        raise _invalid(f"{path}, row {number}", error) from None


def _reader(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _invalid(where: str, error: csv.Error) -> InputError:
    return InputError(f"{where}: not valid CSV ({error}). Check its quotes.")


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
    return sum(map(bool, map(str.strip, cells)))
