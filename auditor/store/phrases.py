"""Queries on the phrases that changed at each alert, which take too long to find for each page."""

from typing import Any

from sqlalchemy import Connection, select

from auditor.store.database import insert_new
from auditor.store.tables import phrases


def get(db: Connection, alert_id: int, basis: str) -> Any:
    """None unless they were found for this very comparison."""
    return db.scalar(select(phrases.c.content).filter_by(alert_id=alert_id, basis=basis))


def put(db: Connection, alert_id: int, basis: str, content: object) -> None:
    db.execute(phrases.delete().filter_by(alert_id=alert_id).where(phrases.c.basis != basis))
    insert_new(db, phrases, [{"alert_id": alert_id, "basis": basis, "content": content}])
