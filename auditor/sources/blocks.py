"""Cuts a file of rows into blocks by step, and keeps none of the rows."""

import re
import zlib
from collections.abc import Iterator

from auditor.core.errors import InputError
from auditor.sources.extents import Block
from auditor.tables import limits
from auditor.tables.row_files import RowFile
from auditor.tables.rows import Record, Row

_LONG_LINE = 100_000
"""Bytes. Only in such lines can there be too many values to parse quickly."""


def extend(blocks: list[Block], file: RowFile, field: str, final: bool) -> None:
    """Adds those from the end of the last. Unless `final`, a line without its end is left."""
    start, number = 0, 1
    if blocks:  # The last may have grown, or have ended in half a line.
        _, start, _, number, *_ = blocks.pop()
    step: int | None = None
    end, first, rows, checksum, values = start, number, 0, 0, 0
    for record, own in _steps(file, field, start, number, final):
        if own is None and record.row and rows and not (blocks and rows >= blocks[-1].rows):
            own = step  # The step seems to be short of a row, so it isn't scored without this one.
        if record.row and own != step:
            if rows:
                _add(blocks, Block(step, start, end, first, rows, checksum), file)
                start, first, rows, checksum, values = end, record.number, 0, 0, 0
            step = own
        end, rows = end + len(record.text), rows + bool(record.row)
        checksum = zlib.crc32(record.text, checksum)
        if len(record.text) > _LONG_LINE and not file.header:
            values += limits.json_values(record.text)
        if limits.is_past(end - start, rows, values):
            where = f"{file.path}, from line {first:,}" if step is None else where_of(file, step)
            limits.check_all(where, end - start, rows, values)
    if rows:
        _add(blocks, Block(step, start, end, first, rows, checksum), file)


def where_of(file: RowFile, step: int | None) -> str:
    return f"Step {step} of {file.path}"


def _add(blocks: list[Block], block: Block, file: RowFile) -> None:
    if blocks and (last := blocks[-1]).step == block.step:  # Half a line turned out to be its own.
        checksum = zlib.crc32(file.read(block.start, block.end), last.checksum)
        block = blocks.pop()._replace(end=block.end, rows=last.rows + block.rows, checksum=checksum)
    blocks.append(block)
    limits.check_rows(file.path, len(blocks), "changes of step. Sort it by step")


def _steps(
    file: RowFile, field: str, start: int, number: int, final: bool
) -> Iterator[tuple[Record, int | None]]:
    name = re.escape(field.rpartition(".")[2]).encode()
    named = re.compile(rb'(?i)"%b"\s*:\s*"?(\d{1,15})(?:\.0)?"?\s*[,}]' % name)
    for record in file.records(start, number):
        if not (final or record.is_ended):
            return
        if isinstance(record.row, Row):
            yield record, step_of(record.row, field)
        else:
            found = named.search(record.text) if record.row else None
            yield record, int(found[1]) if found else None


def step_of(row: Row, field: str) -> int | None:
    try:
        return row.integer(field)
    except InputError:  # It is raised when the row is read.
        return None
