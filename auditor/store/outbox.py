"""Notices that wait to be delivered."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, func, select

from auditor.store.database import now
from auditor.store.tables import outbox

_PENDING = outbox.c.state == "pending"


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
    db.execute(outbox.update().filter_by(alert_id=alert_id).where(_PENDING).values(state="dropped"))


def count_failing(db: Connection) -> int:
    failing = select(func.count()).where(_PENDING, outbox.c.error.is_not(None))
    return db.execute(failing).scalar_one()
