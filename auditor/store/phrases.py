"""Queries on the phrases that changed at each alert, which take too long to find for each page."""

from typing import Any

from sqlalchemy import Connection, select

from auditor.store.database import insert_new
from auditor.store.tables import alerts, audits, phrases


def get(db: Connection, alert_id: int, basis: str) -> Any:
    """None unless they were found for this very comparison."""
    return db.scalar(select(phrases.c.content).filter_by(alert_id=alert_id, basis=basis))


def put(db: Connection, alert_id: int, basis: str, content: object) -> None:
    db.execute(phrases.delete().filter_by(alert_id=alert_id).where(phrases.c.basis != basis))
    insert_new(db, phrases, [{"alert_id": alert_id, "basis": basis, "content": content}])


def forget(db: Connection, audit_id: int) -> None:
    """Those that quote this audit's transcripts. They are found again, in what is left."""
    run = select(audits.c.run_id).filter_by(id=audit_id).scalar_subquery()
    stored = select(phrases.c.alert_id, phrases.c.content).join_from(phrases, alerts)
    for alert_id, content in db.execute(stored.where(alerts.c.run_id == run)).all():
        if any(phrase["audit"] == audit_id for phrase in content["phrases"]):
            db.execute(phrases.delete().filter_by(alert_id=alert_id))
