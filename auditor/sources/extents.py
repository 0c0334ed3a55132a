"""Where each step of a log is in its file, in terms that can be stored as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from auditor.core.errors import InputError
from auditor.core.keys import content_key


class Block(NamedTuple):
    """Rows of one step that follow each other."""

    step: int | None
    """None for lines that can't be read, and that belong to no step."""
    start: int
    end: int
    number: int
    """Of its first line or row."""
    rows: int
    checksum: int


@dataclass(frozen=True)
class Extent:
    """One step's rows."""

    path: Path
    step: int | None
    """None if nothing says."""
    by_column: bool = False
    """Its rows give the step, and not the file's name or header."""
    blocks: tuple[Block, ...] = ()
    """Empty if the file can only be read whole."""
    attempt: int = 1
    """Over 1 if a resumed run wrote the step again, further on in the file."""
    file_steps: tuple[int, ...] = ()
    """The file's first and last, if it has several."""
    stamp: str = ""
    """Of a file that is read whole."""

    @property
    def digest(self) -> str:
        """Changes whenever its rows may have."""
        return content_key(self.step, self.stamp, [block.checksum for block in self.blocks])[:16]


@dataclass(frozen=True)
class Cursor:
    """How far a file has been scanned."""

    stamp: str = ""
    """Its size and time then."""
    blocks: tuple[Block, ...] = ()
    given: frozenset[str] = frozenset()
    """The digests of its steps and faults that have been handed out."""
    is_done: bool = False
    """Nothing was held back."""
    step: int | None = None
    """Of a file that is read whole and says that it is unfinished."""


@dataclass(frozen=True)
class Scan:
    extents: list[Extent]
    """The complete steps that are new or rewritten since the cursor, in order."""
    cursor: Cursor
    waiting: str | None = None
    """Why the file may be half written."""
    faults: list[InputError] = field(default_factory=list)
    """What is wrong outside any step. A step's own fault is raised as it is read."""


def stamp_of(path: Path) -> str:
    found = path.stat()
    return f"{found.st_size}:{found.st_mtime_ns}"
