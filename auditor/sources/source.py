"""What a format of logs declares, whether it is built in or a user's, and what it gives."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from auditor.core.notes import Note
from auditor.tables import read_rows
from auditor.tables.files import check_lines, lines_of, read_utf8
from auditor.tables.rows import Row


@dataclass(frozen=True)
class LogFile:
    """The file that a source is given. It is unpacked, and held to the limits of any file."""

    path: Path
    named: Collection[str] = ()
    """The fields that the user asked for."""
    caveats: list[Note] = field(default_factory=list)
    """What a reader of the scores should know about it, such as samples that it lacks."""
    part: Sequence[Row] | None = None
    """The rows of one step, if the file is read a step at a time."""
    header: dict[str, Any] = field(default_factory=dict)
    """What its source found out about the whole file: its `step`, and whether it `is_finished`."""

    @cached_property
    def rows(self) -> Sequence[Row]:
        """If it is JSON, CSV or Parquet."""
        return self.part or read_rows(self.path)

    def lines(self) -> Iterator[str]:
        check_lines(self.path, content := read_utf8(self.path))
        return (line.rstrip("\r\n") for line in lines_of(content))

    def caveat(self, text: str | Note) -> None:
        """It is published with the scores, apart from what a `Note` keeps private."""
        self.caveats.append(text if isinstance(text, Note) else Note("caveat", text))


@dataclass(frozen=True)
class Source:
    label: str
    """The format's name, for people."""
    read: Callable[[LogFile], Iterable[Mapping[str, Any] | Row]]
    """Yields the rows, each with a rollout and its labels."""
    recognises: Callable[[LogFile], bool] = lambda file: True
    fields: Callable[[LogFile], Mapping[str, Sequence[str]]] = lambda file: {}
    """Where the rows keep some of our fields, in place of their usual names."""
    known: Sequence[str] = ()
    """Their other fields, none of which is a chain."""
    words: Mapping[str, bool] = field(default_factory=dict)
    """The format's own ways to write yes and no."""
    rewards: Callable[[LogFile], Sequence[str]] = lambda file: ()
    """The fields in which the format's writer puts rewards, whatever they are called."""
    version: int = 1


@dataclass(frozen=True)
class Log:
    """A log of any format, as rows that each hold one rollout."""

    source: Source
    rows: Sequence[Row]
    fields: Mapping[str, Sequence[str]]
    caveats: Sequence[Note]
    rewards: Sequence[str] = ()
    step: int | None = None
    """For rows that have none of their own."""
    is_finished: bool = True

    @cached_property
    def labels(self) -> Sequence[Row]:
        """For each row, the fields that its labels may be read from."""
        return [row.labels or row for row in self.rows]
