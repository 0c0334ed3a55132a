"""JSONL and CSV files of any size, whose rows are read a part at a time."""

import codecs
import io
import re
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from auditor.tables import files, json_files, limits
from auditor.tables.csv_files import Header
from auditor.tables.rows import Record, Row


class RowFile:
    """Places in it are in bytes, once it is unpacked."""

    def __init__(self, path: Path, header: Header | None, opening: bytes) -> None:
        self.path, self.header = path, header
        rows = (record.row for record in islice(self.parsed(io.BytesIO(opening), 1), 50))
        self.first_row = next((row for row in rows if isinstance(row, Row)), None)

    @classmethod
    def of(cls, path: Path) -> "RowFile | None":
        """None for a file that can only be read whole."""
        suffix = files.suffix(path)
        if suffix not in (*files.OF_LINES, ".json"):
            return None
        opening = files.read_bytes(path, most=limits.MAX_ROW_CHARACTERS)
        opening = opening.removeprefix(codecs.BOM_UTF8)
        if re.match(rb"[^\r\n]*\r(?!\r?\n)", opening):  # The line ends of an old Mac.
            return None
        if suffix in (".csv", ".tsv"):
            header = Header.of(path, opening.decode(errors="ignore").encode(), None)
            return cls(path, header, opening) if header else None
        return (
            cls(path, None, opening) if json_files.has_lines(opening, suffix != ".json") else None
        )

    def records(self, start: int = 0, number: int = 1) -> Iterator[Record]:
        """From this place, which is the start of the line or row with this number, to the end."""
        with files.readable(self.path), self._opened() as file:
            file.seek(start)
            yield from self.parsed(file, number)

    def read(self, start: int, end: int) -> bytes:
        with files.readable(self.path), self._opened() as file:
            file.seek(start)
            return file.read(end - start)

    def parsed(self, part: BinaryIO, number: int) -> Iterator[Record]:
        parse = self.header.records if self.header else json_files.records
        return parse(self.path, files.byte_lines(part), number)

    def _opened(self) -> AbstractContextManager[BinaryIO]:
        return nullcontext(self._unpacked) if files.is_packed(self.path) else self.path.open("rb")

    @cached_property
    def _unpacked(self) -> BinaryIO:
        """On disk, since gzip can reach a place only by unpacking all that precedes it."""
        copy = TemporaryFile()  # noqa: SIM115 (it is closed with this object)
        weakref.finalize(self, copy.close)
        copy.writelines(files.chunks(self.path))
        return copy
