"""Notices that wait to be delivered."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, func, select

from auditor.store.database import now
from auditor.store.tables import alerts, outbox

_PENDING = outbox.c.state == "pending"
_REFUSED = _PENDING & outbox.c.error.is_not(None)
_UNSEEN = alerts.c.acknowledged_at.is_(None)
_GIVEN_UP = (outbox.c.state == "dropped") & outbox.c.error.is_not(None) & _UNSEEN


@dataclass(frozen=True)
class Entry:
    id: int
    message_id: str
    alert_id: int
    content: Mapping[str, Any]
    """The alert as it stood, so that every retry says the same."""
    state: str
    delivered: list[str]
    attempts: int
    error: str | None
    due_at: datetime
    created_at: datetime


@dataclass(frozen=True)
class Failure:
    alert_id: int
    error: str | None


def add(db: Connection, alert_id: int, content: Mapping[str, Any], due: datetime) -> None:
    fresh = {"message_id": uuid4().hex, "state": "pending", "delivered": [], "attempts": 0}
    db.execute(outbox.insert().values(alert_id=alert_id, content=content, due_at=due, **fresh))


def claim(db: Connection, lease: timedelta, apart_from: Collection[int]) -> Entry | None:
    """Takes the oldest entry that is due. If its sender dies, it is due again after the lease."""
    time = now(db)
    due = select(outbox.c.id).where(_PENDING, outbox.c.due_at <= time)
    due = due.where(outbox.c.id.not_in(apart_from)).order_by(outbox.c.id)
    first = due.limit(1).with_for_update(skip_locked=True).scalar_subquery()
    update = outbox.update().where(outbox.c.id == first).values(due_at=time + lease)
    row = db.execute(update.returning(outbox)).mappings().first()
    return Entry(**row) if row else None


def update(db: Connection, entry: Entry, **values: object) -> None:
    db.execute(outbox.update().where(outbox.c.id == entry.id, _PENDING).values(**values))


def of_alert(db: Connection, alert_id: int) -> list[Entry]:
    query = select(outbox).filter_by(alert_id=alert_id).order_by(outbox.c.id)
    return [Entry(**row) for row in db.execute(query).mappings()]


def postpone(db: Connection, alert_ids: Sequence[int], until: datetime) -> None:
    held = outbox.update().where(outbox.c.alert_id.in_(alert_ids), _PENDING)
    db.execute(held.values(due_at=until))


def drop(db: Connection, alert_id: int) -> None:
    """For notices that nobody wants any longer. One that was given up on keeps its error."""
    unwanted = outbox.update().filter_by(alert_id=alert_id).where(_PENDING)
    db.execute(unwanted.values(state="dropped", error=None))


def count_failing(db: Connection) -> int:
    failing = select(func.count()).select_from(outbox.join(alerts)).where(_REFUSED | _GIVEN_UP)
    return db.execute(failing).scalar_one()


def refused(db: Connection) -> list[Failure]:
    """Those that are still being tried."""
    return _failures(db, _REFUSED)


def given_up(db: Connection) -> list[Failure]:
    """Until someone acknowledges the alert."""
    return _failures(db, _GIVEN_UP)


def untried(db: Connection, overdue: timedelta) -> list[Failure]:
    """Of firing alerts that nobody has acknowledged."""
    late = _PENDING, outbox.c.error.is_(None), outbox.c.due_at < now(db) - overdue
    return _failures(db, *late, _UNSEEN, alerts.c.state == "firing")


def _failures(db: Connection, *where: ColumnElement[bool]) -> list[Failure]:
    query = select(outbox.c.alert_id, outbox.c.error).join(alerts).where(*where)
    return [Failure(*row) for row in db.execute(query.order_by(outbox.c.id))]
