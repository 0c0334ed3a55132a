"""Finds the steps of a log's files, and reads them one at a time."""

import io
import logging
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from auditor.core.config import ImportsConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.outputs.parser import Markup
from auditor.sources import blocks as cutting
from auditor.sources.attempts import Attempt, last_attempts, pooled
from auditor.sources.extents import Block, Cursor, Extent, Scan, stamp_of
from auditor.sources.fields import LABELS, TEXTS, label_names
from auditor.sources.formats import IN_PARTS, open_log
from auditor.sources.importer import Transcripts, transcripts_of
from auditor.sources.inspect_logs import is_inspects
from auditor.sources.names import Name
from auditor.sources.precedent import Precedent
from auditor.sources.source import Log
from auditor.tables import files, limits
from auditor.tables.row_files import RowFile
from auditor.tables.rows import Row, field_name

logger = logging.getLogger(__name__)

_OF_A_SHARD = (
    *("rank", "dp_rank", "process_index", "shard", "shard_id", "worker", "worker_id"),
    *("sample", "sample_index", "sample_idx", "epoch", "repeat", "seed"),
)
"""Fields that tell another shard's rollout of an item from the same rollout written again."""


class Rewritten(InputError):
    """A file changed between being scanned and being read. Another scan finds its new rows."""


@dataclass
class _File:
    """As it is while it keeps one stamp."""

    path: Path
    stamp: str
    config: ImportsConfig

    @cached_property
    def step_names(self) -> Sequence[str]:
        if named := self.config.columns.get("step"):
            return [named]
        ignored = set(map(field_name, self.config.ignore))
        return [name for name in LABELS["step"] if field_name(name) not in ignored]

    @cached_property
    def parts(self) -> tuple[RowFile, str] | None:
        """With the field of its steps, if it has those and can be read a step at a time."""
        if self.config.source not in (None, *IN_PARTS) or not (file := RowFile.of(self.path)):
            return None
        row = file.first_row
        named = [n for n in self.step_names if row and cutting.step_of(row, n) is not None]
        return (file, named[0]) if named else None

    @cached_property
    def whole(self) -> Log:
        return open_log(self.path, self.config.columns.values(), self.config.source)

    @cached_property
    def blocks(self) -> list[Block]:
        """Of the whole file, with places counted in rows. Empty if its rows have no steps."""
        log, blocks, start = self.whole, [], 0
        name = label_names(log, self.config.columns)["step"]
        if self.step_names and any(row.get(name) is not None for row in log.labels):
            for step, own in groupby(_step(row, name) for row in log.labels):
                rows = len(list(own))
                blocks.append(Block(step, start, start + rows, start + 1, rows, 0))
                start += rows
        return blocks

    @cached_property
    def steps(self) -> dict[int, Attempt]:
        if self.config.source not in (None, *IN_PARTS) or is_inspects(self.path):
            return pooled(self.blocks)  # Its rows aren't in the order of their writing.
        rows = self.whole.labels
        return last_attempts(self.blocks, lambda block: self.items(rows[block.start : block.end]))

    def items(self, rows: Iterable[Row]) -> list[str]:
        ours = [self.config.columns.get(name, name) for name in ("id", "arm", "prompt")]
        names = (*ours, *TEXTS["prompt"], "messages.0", *_OF_A_SHARD)
        return [content_key([row.get(name) for name in names]) for row in rows]


class Reader:
    """It holds no more than one step, or one file of a format that can only be read whole."""

    def __init__(self, config: ImportsConfig, tags: Markup) -> None:
        self.config, self.tags = config, tags
        self._last: _File | None = None
        self._said: set[str] = set()

    def scan(self, path: Path, cursor: Cursor | None = None, final: bool = True) -> Scan:
        """Until the file is `final`, its last step is held back, and so is any fault in its end."""
        cursor = cursor or Cursor()
        try:
            file = self._file(path)
            if file.stamp == cursor.stamp and cursor.is_done:
                return Scan([], cursor)
            with _within_memory(path):
                if file.parts:
                    return self._scan_parts(file, *file.parts, cursor, final)
                return self._scan_whole(file, cursor, final)
        except InputError as error:
            return Scan([], cursor, faults=[error]) if final else Scan([], cursor, str(error))

    def read(
        self, extent: Extent, precedent: Precedent | None = None, quietly: bool = False
    ) -> Transcripts:
        with _within_memory(extent.path):
            log = self._log(extent)
            if extent.attempt > 1:
                text = (
                    f"The log has this step {extent.attempt} times, as when a run is resumed, and "
                    "only the last is scored. To pool them, sort the file by step."
                )
                log = replace(log, caveats=[*log.caveats, Note("left_out", text)])
            found = transcripts_of(extent.path, log, self.config, self.tags, precedent)
        warnings = [*(caveat.full for caveat in found.caveats), *found.reading.warnings]
        for warning in () if quietly else warnings:
            self._warn(extent.path, warning)
        return found

    def read_whole(self, path: Path) -> Transcripts:
        """As one step, whatever steps its rows have."""
        return self.read(Extent(path, None))

    def _warn(self, path: Path, text: str, kind: str | None = None) -> None:
        """Once of each kind, however many steps it is true of."""
        if (kind or text) not in self._said:
            self._said.add(kind or text)
            logger.warning("%s: %s", path, text)

    def _file(self, path: Path) -> _File:
        with files.readable(path):
            stamp = stamp_of(path)
        if not self._last or (self._last.path, self._last.stamp) != (path, stamp):
            self._last = _File(path, stamp, self.config)
        return self._last

    def _log(self, extent: Extent) -> Log:
        file = self._file(extent.path)
        if extent.blocks:
            if not file.parts:
                raise _rewritten(extent.path)
            rows = _rows(*file.parts, extent.blocks)
            return open_log(file.path, self.config.columns.values(), self.config.source, rows)
        if extent.by_column and extent.step not in file.steps:
            raise _rewritten(extent.path)
        log = file.whole
        if extent.by_column and extent.step is not None:
            own = file.steps[extent.step].blocks
            log = replace(log, rows=[row for b in own for row in log.rows[b.start : b.end]])
        if not extent.file_steps:
            self._last = None  # Its rows aren't needed while they are scored.
        return log

    def _scan_parts(
        self, source: _File, file: RowFile, field: str, cursor: Cursor, final: bool
    ) -> Scan:
        stamp = source.stamp
        blocks = list(cursor.blocks) if _has_only_grown(file, stamp, cursor) else []
        faults: dict[str, InputError] = {}
        try:
            cutting.extend(blocks, file, field, final)
            held = None if final or not blocks else blocks[-1]
        except InputError as error:  # The steps before one that is past a limit go on.
            faults[content_key(str(error))[:16]], held = error, None
        for block in (block for block in blocks if block.step is None and block is not held):
            try:
                _rows(file, field, [block])
            except InputError as error:
                faults[f"{block.start}:{block.checksum}"] = error

        attempts = last_attempts(blocks, lambda block: source.items(_readable(file, block)))
        self._warn_of_left(file.path, blocks, attempts)
        if any(len(attempt.blocks) > 1 for attempt in attempts.values()):
            self._warn(file.path, "A step's rows lie in several places. They are pooled.")
        ends = (min(attempts), max(attempts)) if len(attempts) > 1 else ()
        extents = [
            Extent(file.path, step, True, tuple(own), number, ends)
            for step, (number, own) in sorted(attempts.items())
            if own[-1] is not held
        ]
        digests = [extent.digest for extent in extents]
        return Scan(
            [e for e, digest in zip(extents, digests, strict=True) if digest not in cursor.given],
            Cursor(stamp, tuple(blocks), frozenset([*digests, *faults]), final),
            None if final else f"{file.path} may still be growing.",
            [fault for digest, fault in faults.items() if digest not in cursor.given],
        )

    def _scan_whole(self, file: _File, cursor: Cursor, final: bool) -> Scan:
        path, log = file.path, file.whole
        named = Name.of(path).step
        step = log.step if named is None else named
        if not final and files.suffix(path) in files.OF_LINES and not files.is_packed(path):
            return Scan([], cursor, f"{path} may still be growing.")
        if not (final or log.is_finished):
            step = max(file.steps, default=step)
            return Scan([], replace(cursor, step=step), f"{path} is still being written.")
        self._warn_of_left(path, file.blocks, file.steps)
        ends = (min(file.steps), max(file.steps)) if len(file.steps) > 1 else ()
        extents = [
            Extent(path, own, True, (), attempt.number, ends, file.stamp)
            for own, attempt in sorted(file.steps.items())
        ]
        only = Extent(path, step, stamp=file.stamp)
        return Scan(extents or [only], Cursor(file.stamp, is_done=True))

    def _warn_of_left(self, path: Path, blocks: Sequence[Block], kept: Collection[int]) -> None:
        if left := {block.step for block in blocks if block.step is not None}.difference(kept):
            which = f"steps {min(left)} to {max(left)}" if len(left) > 1 else f"step {min(left)}"
            text = (
                f"Not read, as the run was resumed at an earlier step: {which}. "
                "If it wasn't, sort the file by step."
            )
            self._warn(path, text, kind=f"left up to {max(left)}")


def _readable(file: RowFile, block: Block) -> Iterator[Row]:
    records = file.parsed(io.BytesIO(file.read(block.start, block.end)), block.number)
    return (record.row for record in records if isinstance(record.row, Row))


def _has_only_grown(file: RowFile, stamp: str, cursor: Cursor) -> bool:
    """Going by its size, and by the two ends of what was scanned."""
    size, earlier = (int(own.partition(":")[0] or 0) for own in (stamp, cursor.stamp))
    ends = {*cursor.blocks[:1], *cursor.blocks[-2:]}
    is_same = (zlib.crc32(file.read(b.start, b.end)) == b.checksum for b in ends)
    return stamp == cursor.stamp or (size > earlier and all(is_same))


def _rows(file: RowFile, field: str, blocks: Sequence[Block]) -> list[Row]:
    where = cutting.where_of(file, blocks[0].step)
    limits.check_all(where, sum(b.end - b.start for b in blocks), sum(b.rows for b in blocks), 0)
    parts = [file.read(block.start, block.end) for block in blocks]
    if [zlib.crc32(part) for part in parts] != [block.checksum for block in blocks]:
        raise _rewritten(file.path)
    if file.header:
        limits.check_values(where, sum(b.rows for b in blocks) * len(file.header.names))
    else:
        limits.check_json(where, b"".join(parts))
    rows = []
    for block, part in zip(blocks, parts, strict=True):
        for _, _, row, _ in file.parsed(io.BytesIO(part), block.number):
            if isinstance(row, InputError):
                raise row
            if row:
                _step(row, field)
                rows.append(row)
    return rows


def _step(row: Row, field: str) -> int:
    if not row.has(field):
        raise row.missing("step")
    if (step := row.integer(field)) is None:
        raise row.error("the step is blank. Fill it in, or remove the row.")
    return step


def _rewritten(path: Path) -> Rewritten:
    return Rewritten(f"{path} was rewritten while it was being read. Score it again.")


@contextmanager
def _within_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"{path} needs more memory than there is. Split it.") from None
