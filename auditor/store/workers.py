"""Which workers there are, and what they listen to. A scheduler is one with no queue."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, select

from auditor.store.database import now
from auditor.store.tables import workers

REMEMBERED = timedelta(hours=1)


@dataclass(frozen=True)
class Worker:
    name: str
    queues: list[str]
    seen_at: datetime
    run_id: int | None
    active_at: datetime
    trouble: str | None


def announce(db: Connection, name: str, queues: Sequence[str], run_id: int | None = None) -> None:
    time = now(db)
    if not db.execute(workers.update().filter_by(name=name).values(seen_at=time)).rowcount:
        db.execute(workers.delete().where(workers.c.seen_at < time - REMEMBERED))
        fresh = {"queues": list(queues), "run_id": run_id, "seen_at": time, "active_at": time}
        db.execute(workers.insert().values(name=name, **fresh))


def update(db: Connection, name: str, **values: object) -> None:
    db.execute(workers.update().filter_by(name=name).values(**values))


def withdraw(db: Connection, name: str) -> None:
    db.execute(workers.delete().filter_by(name=name))


def seen_within(db: Connection, time: timedelta) -> list[Worker]:
    query = select(workers).where(workers.c.seen_at > now(db) - time).order_by(workers.c.name)
    return [Worker(**row) for row in db.execute(query).mappings()]
