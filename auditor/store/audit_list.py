"""Audits without their recipes, which are most of the time that a long list takes to read."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from auditor.store.tables import audits, runs


class Listed(NamedTuple):
    id: int
    run: str
    step: int
    state: str


_LISTED = select(audits.c.id, runs.c.name, *audits.c["step", "state"]).join_from(audits, runs)


def of_run(db: Connection, run: str) -> list[Listed]:
    """The last step first, and then the newest."""
    query = _LISTED.where(runs.c.name == run).order_by(audits.c.step.desc(), audits.c.id.desc())
    return list(map(Listed._make, db.execute(query)))


def finished(db: Connection, limit: int) -> list[Listed]:
    """Newest first."""
    query = _LISTED.where(audits.c.state == "finished").order_by(audits.c.id.desc())
    return list(map(Listed._make, db.execute(query.limit(limit))))
