"""Queries on alerts. A change that deserves a notice adds it to the outbox, in one transaction."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, func, select

from auditor.core.errors import InputError, NotFound
from auditor.core.series import Incident
from auditor.store import outbox
from auditor.store.audits import is_id, lock_run
from auditor.store.database import now
from auditor.store.tables import alerts, runs

LONGEST_SILENCE = 8760


@dataclass(frozen=True)
class StoredAlert:
    id: int
    run: str
    run_id: int
    topic: str
    anchor: int | None
    state: str
    content: Incident
    created_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None
    silenced_until: datetime | None


STORED = TypeAdapter(StoredAlert)
_INCIDENT = TypeAdapter(Incident)


def add(
    db: Connection, run_id: int, topic: str, incident: Incident, over: bool = False
) -> StoredAlert:
    """An episode that is `over` by the time it is found gets one notice, which says so."""
    place = {"run_id": run_id, "topic": topic}
    silence = select(func.max(alerts.c.silenced_until)).filter_by(**place)
    insert = alerts.insert().values(
        **place,
        anchor=incident.step,
        state="resolved" if over else "firing",
        content=_INCIDENT.dump_python(incident, mode="json"),
        resolved_at=now(db) if over else None,
        silenced_until=db.scalar(silence.where(alerts.c.silenced_until > now(db))),
    )
    return _notify(db, db.execute(insert.returning(alerts.c.id)).scalar_one())


def revise(db: Connection, alert: StoredAlert, incident: Incident, anchor: int | None) -> None:
    """Sends nothing."""
    if (incident, anchor) != (alert.content, alert.anchor):
        _update(db, alert.id, content=_INCIDENT.dump_python(incident, mode="json"), anchor=anchor)


def resolve(db: Connection, alert: StoredAlert) -> StoredAlert:
    _update(db, alert.id, state="resolved", resolved_at=now(db))
    return _notify(db, alert.id)


def acknowledge(db: Connection, alert_id: int) -> StoredAlert:
    _update(db, alert_id, acknowledged_at=get(db, alert_id).acknowledged_at or now(db))
    return get(db, alert_id)


def silence(db: Connection, alert_id: int, hours: float) -> StoredAlert:
    """Holds back the notices of this alert, and of later ones on its topic. 0 hours ends that."""
    if not 0 <= hours <= LONGEST_SILENCE:
        raise InputError(f"A silence can last from 0 to {LONGEST_SILENCE:,} hours.")
    alert, until = get(db, alert_id), now(db) + timedelta(hours=hours)
    lock_run(db, alert.run_id)
    same = alerts.update().filter_by(run_id=alert.run_id, topic=alert.topic)
    changed = db.scalars(
        same.values(silenced_until=until if hours else None).returning(alerts.c.id)
    )
    outbox.postpone(db, changed.all(), until)
    return get(db, alert_id)


def get(db: Connection, alert_id: int) -> StoredAlert:
    if is_id(alert_id) and (found := _select(db, alerts.c.id == alert_id)):
        return found[0]
    raise NotFound(f"There is no alert {alert_id}.")


def on_topic(db: Connection, run_id: int, topic: str) -> list[StoredAlert]:
    """Oldest first."""
    return _select(db, alerts.c.run_id == run_id, alerts.c.topic == topic)[::-1]


def runs_firing(db: Connection, topic: str) -> list[int]:
    return list(db.scalars(select(alerts.c.run_id).filter_by(topic=topic, state="firing")))


def states(db: Connection, run_id: int | None) -> dict[int, str]:
    """By id, oldest first."""
    query = select(alerts.c.id, alerts.c.state).order_by(alerts.c.id)
    return dict(db.execute(query if run_id is None else query.filter_by(run_id=run_id)).all())


def page(
    db: Connection,
    run_id: int | None = None,
    state: str | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[StoredAlert]:
    """Newest first."""
    given = (alerts.c.run_id, run_id), (alerts.c.state, state)
    where = [column == wanted for column, wanted in given if wanted is not None]
    return _select(db, *where, *([alerts.c.id < before] if before else []), limit=limit)


def _notify(db: Connection, alert_id: int) -> StoredAlert:
    alert, time = get(db, alert_id), now(db)
    due = max(time, alert.silenced_until or time)
    if due > time and alert.state == "resolved":
        outbox.drop(db, alert_id)
        if not any(entry.delivered for entry in outbox.of_alert(db, alert_id)):
            return alert
        due = time  # Or else a pager would keep its incident open.
    outbox.add(db, alert_id, STORED.dump_python(alert, mode="json"), due)
    return alert


def _update(db: Connection, alert_id: int, **values: object) -> None:
    db.execute(alerts.update().where(alerts.c.id == alert_id).values(**values))


def _select(
    db: Connection, *where: ColumnElement[bool], limit: int | None = None
) -> list[StoredAlert]:
    query = select(alerts, runs.c.name.label("run")).join(runs).where(*where)
    rows = db.execute(query.order_by(alerts.c.id.desc()).limit(limit)).mappings()
    return [STORED.validate_python(dict(row)) for row in rows]
