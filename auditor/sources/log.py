"""A log of any format, as rows that each hold one rollout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from auditor.core.notes import Note
from auditor.sources.source import Source
from auditor.tables import Row


@dataclass(frozen=True)
class Log:
    source: Source
    rows: Sequence[Row]
    fields: Mapping[str, Sequence[str]]
    caveats: Sequence[Note]

    @cached_property
    def labels(self) -> Sequence[Row]:
        """For each row, the fields that its labels may be read from."""
        return [row.labels or row for row in self.rows]
