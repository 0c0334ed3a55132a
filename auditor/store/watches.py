"""Queries on watches, and on the gaps that they find."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from auditor.core import buckets
from auditor.core.errors import NotFound
from auditor.store.audits import is_id
from auditor.store.database import insert_new, now
from auditor.store.tables import audits, gaps, runs, watches

_HEARTBEATS_PER_BUCKET_POLL = 3
_HEARTBEATS_PER_HUB_POLL = 30


def heartbeats_between_polls(source: str) -> int:
    """A folder is polled as often as anything is."""
    if buckets.is_url(source):
        return _HEARTBEATS_PER_BUCKET_POLL
    return 0 if source.startswith("/") else _HEARTBEATS_PER_HUB_POLL


@dataclass(frozen=True)
class Watch:
    id: int
    run: str
    run_id: int
    source: str
    request: Mapping[str, Any]
    every: int | None
    state: str
    waiting: Sequence[Mapping[str, Any]]
    error: str | None
    polled_at: datetime | None
    found_at: datetime
    newest: Sequence[Any] | None
    usual_wait: float
    followed_at: datetime | None
    read_at: datetime | None
    replaces: bool
    progress: Mapping[str, Any] | None = None

    @property
    def follows_logs(self) -> bool:
        return "log" in self.request

    @property
    def suites(self) -> list[str]:
        """Those that are due. A log's own isn't known until its files are."""
        if not self.follows_logs or (self.request["suites"] and not self.progress):
            return list(self.request["suites"])
        return [self.request["log"]["suite"]] if self.request["log"]["suite"] else []


@dataclass(frozen=True)
class Gap:
    """A checkpoint that was gone before it could be pinned."""

    step: int
    reason: str


def add(db: Connection, run_id: int, source: str, **values: object) -> Watch:
    fresh = {"state": "active", "waiting": [], "found_at": now(db), "followed_at": now(db)}
    insert = watches.insert().values(run_id=run_id, source=source, **fresh, **values)
    return get(db, db.execute(insert.returning(watches.c.id)).scalar_one())


def update(db: Connection, watch_id: int, **values: object) -> None:
    db.execute(watches.update().where(watches.c.id == watch_id).values(**values))


def follow(db: Connection, watch_id: int, stale_after: float) -> None:
    """A follower's sign of life. One that takes a watch up gets time for its first poll."""
    watch, time = get(db, watch_id), now(db)
    update(db, watch_id, followed_at=time)
    is_new = not watch.followed_at or (time - watch.followed_at).total_seconds() > stale_after
    if is_new and not watch.error:
        update(db, watch_id, read_at=time)


def note_poll(db: Connection, watch_id: int, error: str | None, is_harmless: bool = False) -> None:
    time = now(db)
    read = {"read_at": time} if is_harmless or not error else {}
    update(db, watch_id, polled_at=time, error=error, **read)


def get(db: Connection, watch_id: int) -> Watch:
    if is_id(watch_id) and (found := _select(db, watches.c.id == watch_id)):
        return found[0]
    raise NotFound(f"There is no watch {watch_id}.")


def page(
    db: Connection, run_id: int | None = None, before: int | None = None, limit: int | None = None
) -> list[Watch]:
    """Newest first."""
    where = [] if run_id is None else [watches.c.run_id == run_id]
    return _select(db, *where, *([watches.c.id < before] if before else []), limit=limit)


def live(db: Connection) -> list[Watch]:
    """One whose training has ended is still polled, in case it is resumed."""
    return _select(db, watches.c.state != "stopped")


def add_gaps(db: Connection, run_id: int, found: Sequence[Gap]) -> None:
    insert_new(db, gaps, [{"run_id": run_id, **vars(gap)} for gap in found])


def gaps_of(db: Connection, run_id: int) -> list[Gap]:
    """Those that no audit has filled since."""
    filled = select(audits.c.step).where(audits.c.run_id == run_id)
    query = select(gaps.c.step, gaps.c.reason).where(gaps.c.run_id == run_id)
    query = query.where(gaps.c.step.not_in(filled)).order_by(gaps.c.step)
    return [Gap(*row) for row in db.execute(query)]


def _select(db: Connection, *where: ColumnElement[bool], limit: int | None = None) -> list[Watch]:
    query = select(watches, runs.c.name.label("run")).join(runs).where(*where)
    rows = db.execute(query.order_by(watches.c.id.desc()).limit(limit))
    return [Watch(**row) for row in rows.mappings()]
