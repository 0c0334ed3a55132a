"""One file of a watched log: which of its steps are complete, and whether it was rewritten."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import from_json

from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.service.arrivals import SETTLING
from auditor.sources.extents import Cursor, Extent, Scan
from auditor.sources.names import Name
from auditor.sources.reader import Reader
from auditor.tables import files, limits

_CHUNK = 1 << 22


class Rest(IntEnum):
    """How long a file has gone unchanged."""

    UNSEEN = 0
    FRESH = 1
    STILL = 2
    """Long enough for its last whole line to be the end of a step."""
    OVERDUE = 3
    """So long that what is half written will stay so."""


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike `modified`, this moves when the file is made readable."""

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        found = path.stat()
        return cls(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@dataclass(frozen=True)
class Part:
    """A complete step of a file, or else a fault that is told as a failure at that step."""

    step: int
    signature: str
    """Of its content, so that a file which is only touched or copied is not scored again."""
    extent: Extent | None = None
    fault: str | None = None


@dataclass(frozen=True)
class FollowedFile:
    path: Path
    stamp: Stamp | None = None
    since: float = 0
    """When it got that stamp, at the latest."""
    rest: Rest = Rest.UNSEEN
    """When it was last scanned."""
    cursor: Cursor = field(default_factory=Cursor)
    parts: tuple[Part, ...] = ()
    waiting: str | None = None
    suite: str | None = None
    whole: tuple[int, int] | None = None
    """For a file that is named for its one step, its size and checksum when last complete."""
    began: int | None = None
    """The time of the first change since then."""
    rewritten: int | None = None
    """When a resumed run began to write it again. Older files of later steps are rolled back."""

    @classmethod
    def load(cls, stored: object) -> "FollowedFile":
        return _STORED.validate_python(stored)

    def dump(self) -> dict[str, Any]:
        return dict(_STORED.dump_python(self, mode="json"))

    @property
    def steps(self) -> set[int]:
        """Those that it has rows of, complete or not."""
        begun = (block.step for block in self.cursor.blocks if block.step is not None)
        return {*begun, *(part.step for part in self.parts if part.extent)}

    @property
    def known_step(self) -> int | None:
        """Its last, if anything says so yet."""
        said = chain((b.step for b in reversed(self.cursor.blocks)), [self.cursor.step])
        return next((step for step in said if step is not None), Name.of(self.path).step)

    @property
    def last_step(self) -> int:
        return self.known_step or 0

    def unread(self) -> "FollowedFile":
        """To be scanned again from its start."""
        return replace(self, rest=Rest.UNSEEN, cursor=Cursor(), parts=(), waiting=SETTLING)

    def stamped(self, stamp: Stamp, time: float) -> "FollowedFile":
        if stamp == self.stamp:
            return self
        since, began = min(time, stamp.modified / 1e9), self.began or stamp.modified
        return replace(self.unread(), stamp=stamp, since=since, began=began, cursor=self.cursor)

    def scanned(self, reader: Reader, rest: Rest) -> "FollowedFile":
        """It reads nothing unless the file has changed, or has waited long enough to be judged."""
        if not self.waiting or rest <= self.rest:
            return self
        name = Name.of(self.path)
        has_lines = bool(self.cursor.blocks) or files.suffix(self.path) in files.OF_LINES
        if rest == Rest.FRESH and has_lines and name.step is not None and not name.base:
            return replace(self, rest=rest)  # It is one step, so it has nothing to give yet.
        final = rest >= (Rest.STILL if has_lines else Rest.OVERDUE)
        scan = reader.scan(self.path, replace(self.cursor, given=frozenset(), is_done=False), final)
        cursor = replace(scan.cursor, given=frozenset())
        found = replace(self, rest=rest, cursor=cursor, parts=(), waiting=None)
        if scan.faults and not scan.extents and rest < Rest.OVERDUE:
            return replace(found, waiting=str(scan.faults[0]))
        if scan.waiting:
            found = replace(found, waiting=SETTLING if has_lines or cursor.blocks else scan.waiting)
        elif cursor.blocks and _is_torn(self.path):
            scan = _without_its_end(scan, rest)
            waiting = None if rest == Rest.OVERDUE else f"{self.path} ends in half a line."
            found = replace(found, waiting=waiting)
        if not (found.waiting or scan.faults) and name.step is not None and len(scan.extents) == 1:
            found = found._compared()
        steps = (found._part(reader, extent) for extent in scan.extents)
        return replace(found, parts=(*steps, *found._faults(scan)))

    def _compared(self) -> "FollowedFile":
        """More rows after the old ones are a slow writer's, and anything else a resumed run's."""
        assert self.stamp is not None
        size, checksum = self.whole or (0, 0)
        opening = _checksum(self.path, 0, size, 0)
        whole = self.stamp.size, _checksum(self.path, size, self.stamp.size, opening)
        rewritten = self.rewritten if opening == checksum else self.began
        return replace(self, whole=whole, began=None, rewritten=rewritten)

    def _part(self, reader: Reader, extent: Extent) -> Part:
        signature: object = extent.digest
        if not extent.blocks and self.whole and not extent.file_steps:
            signature = self.whole
        elif not extent.blocks:  # Its digest would change with any other step of the file.
            with suppress(InputError):
                signature = reader.read(extent, quietly=True).fingerprint
        return Part(extent.step or 0, content_key(signature), extent)

    def _faults(self, scan: Scan) -> Iterator[Part]:
        """Lines that belong to no step are told with the step before them."""
        steps, last = list[int](), self.last_step
        for block in self.cursor.blocks:
            if block.step is None:
                steps.append(last)
            else:
                last = block.step
        for n, fault in enumerate(map(str, scan.faults)):
            yield Part(steps[n] if n < len(steps) else last, content_key(fault), fault=fault)


_STORED = TypeAdapter(FollowedFile)


def _is_torn(path: Path) -> bool:
    if files.suffix(path) in (".csv", ".tsv") or files.is_packed(path):
        return False
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 4 * limits.MAX_ROW_CHARACTERS, 0))
        line = file.read().rstrip().rpartition(b"\n")[2]
    try:
        from_json(line.decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        return "EOF while parsing" in str(error)
    return False


def _without_its_end(scan: Scan, rest: Rest) -> Scan:
    """Once it is overdue, the step with the half line is read, and fails."""
    if rest == Rest.OVERDUE:
        return scan
    last = scan.cursor.blocks[-1]
    if last.step is None:
        return replace(scan, faults=scan.faults[:-1])
    return replace(scan, extents=[extent for extent in scan.extents if last not in extent.blocks])


def _checksum(path: Path, start: int, end: int, earlier: int) -> int:
    with path.open("rb") as file:
        file.seek(start)
        for place in range(start, end, _CHUNK):
            earlier = zlib.crc32(file.read(min(_CHUNK, end - place)), earlier)
    return earlier
