"""A log of any format, as rows that each hold one rollout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from auditor.core.notes import Note
from auditor.tables import Row


@dataclass(frozen=True)
class Log:
    format: str
    """Its name, for people."""
    rows: Sequence[Row]
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Where the format keeps some of our fields, in place of their usual names."""
    known: Sequence[str] = ()
    """The format's other fields, none of which is a chain."""
    texts: Sequence[Row] | None = None
    """The rollouts, if they are apart from the rows, so that metadata is never taken for text."""
    words: Mapping[str, bool] = field(default_factory=dict)
    """The format's own ways to write yes and no."""
    caveats: Sequence[Note] = ()
    """What a reader of the scores should know about the file, such as samples that it lacks."""
