"""Queries on what each suite's next look needs of its past. All of it follows from the metrics."""

from sqlalchemy import Connection, select

from auditor.store.tables import courses


def get(db: Connection, run_id: int, suite: str, version: int) -> str | None:
    query = select(courses.c.content).filter_by(run_id=run_id, suite=suite, version=version)
    content: str | None = db.scalar(query)
    return content


def put(db: Connection, run_id: int, suite: str, version: int | None, content: str | None) -> None:
    place, values = {"run_id": run_id, "suite": suite}, {"version": version, "content": content}
    if not db.execute(courses.update().filter_by(**place).values(values)).rowcount:
        db.execute(courses.insert().values(place | values))


def mark_stale(db: Connection, run_id: int, suite: str) -> None:
    put(db, run_id, suite, None, None)


def stale(db: Connection, run_id: int) -> list[str]:
    """The suites whose looks and alerts are yet to be worked out again."""
    query = select(courses.c.suite).filter_by(run_id=run_id, version=None)
    return list(db.scalars(query.order_by(courses.c.suite)))
