"""From an alert to the items behind it, each with a rollout from the baseline and one from now."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from auditor.reports.transcripts import Entry

PAGE = 10


@dataclass(frozen=True)
class Shown:
    """One audit's side of an item."""

    step: int
    summary: str
    """Of all the item's rollouts, as in "Flagged 3 of 4 rollouts with the behavior"."""
    entry: Entry
    """The rollout to show, with the reading of the alert's monitor, if it has one."""


@dataclass(frozen=True)
class ChangedItem:
    item: str
    before: Shown
    after: Shown


@dataclass(frozen=True)
class Changes:
    heading: str
    """What the items have in common, as in "Caught at step 0, and missed at step 300"."""
    notes: list[str] = field(default_factory=list)
    """Sentences to read first: the counts both ways, caveats, or why there are no items."""
    rule: str | None = None
    """How the items are ordered and their rollouts chosen."""
    items: list[ChangedItem] = field(default_factory=list)
    """This page's, worst first."""
    total: int = 0
    reverse: int = 0
    """The items that changed the other way."""
    compared: int = 0
    page: int = 1
    pages: int = 1


def missed_now(db: Connection, alert_id: int, page: int = 1) -> Changes:
    """For any kind of alert. Pages count from 1."""
    raise NotImplementedError
