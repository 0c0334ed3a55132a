"""Queries on what each suite's next look needs of its past. All of it follows from the metrics."""

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from auditor.core.series import Sight
from auditor.store.database import insert_new
from auditor.store.tables import courses

_SIGHT = TypeAdapter(Sight)


def get(db: Connection, run_id: int, suite: str, version: int) -> str | None:
    query = select(courses.c.content).filter_by(run_id=run_id, suite=suite, version=version)
    content: str | None = db.scalar(query)
    return content


def put(db: Connection, run_id: int, suite: str, version: int, content: str, sight: Sight) -> None:
    _write(db, run_id, suite, version=version, content=content, sight=_SIGHT.dump_python(sight))


def mark_stale(db: Connection, run_id: int, suite: str) -> None:
    _write(db, run_id, suite, version=None, content=None)


def stale(db: Connection, run_id: int) -> list[str]:
    """The suites whose looks and alerts are yet to be worked out again."""
    query = select(courses.c.suite).filter_by(run_id=run_id, version=None)
    return list(db.scalars(query.order_by(courses.c.suite)))


def sights(db: Connection, run_id: int) -> dict[str, Sight | None]:
    """By suite. None until its first course is worked out."""
    rows = db.execute(select(*courses.c["suite", "sight"]).filter_by(run_id=run_id))
    return {suite: sight and _SIGHT.validate_python(sight) for suite, sight in rows}


def add_sight(db: Connection, run_id: int, suite: str, sight: Sight) -> None:
    """For a suite that has no course. No version is 0, so its next audit makes one."""
    row = {"run_id": run_id, "suite": suite, "version": 0, "sight": _SIGHT.dump_python(sight)}
    insert_new(db, courses, [row])


def _write(db: Connection, run_id: int, suite: str, **values: object) -> None:
    place = {"run_id": run_id, "suite": suite}
    insert_new(db, courses, [place])
    db.execute(courses.update().filter_by(**place).values(values))
