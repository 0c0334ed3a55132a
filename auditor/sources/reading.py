"""What was read from a log and what was left, for a person to check."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.core.errors import InputError
from auditor.sources.source import Source
from auditor.sources.unread import Unread


@dataclass(frozen=True)
class Reading:
    path: Path
    source: Source
    fields: Mapping[str, str]
    """Where each of our fields came from, among those that the log has."""
    left: Sequence[str]
    """The log's fields that none of ours came from."""
    prose: Sequence[Unread]
    """Likeliest to be the chain first."""

    def fault(self, ignored: Collection[str]) -> InputError | None:
        """Why a monitor of the chain shouldn't run, if the chain may be what was left unread."""
        doubts = [unread for unread in self.prose if not unread.is_among(ignored)]
        doubts = [unread for unread in doubts if unread.characters > unread.reasoning]
        if not doubts:
            return None
        first, *others = doubts
        found = (
            f"only {first.reasoning:,} of reasoning were" if first.reasoning else "no reasoning was"
        )
        more = (
            f" There is also prose in {', '.join(u.place for u in others[:5])}." if others else ""
        )
        return InputError(
            f"{self.path}: {first.place} has {first.characters:,} characters of prose that "
            f"were not read as reasoning, and {found} found. If that is the model's reasoning, "
            f"pass {first.option}. If it isn't, pass --ignore {shlex.quote(first.name)}.{more}"
        )
