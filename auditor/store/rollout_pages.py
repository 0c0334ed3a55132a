"""Queries that read a few of an audit's rollouts, or a little of each, and never all of all."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Text, cast, select

from auditor.core.records import Grade, Rollout
from auditor.store import rollouts
from auditor.store.tables import fits, grades, verdicts
from auditor.store.tables import rollouts as contents

Monitor = tuple[str, str]
"""A name and a scope."""


class Brief(NamedTuple):
    key: str
    item: str
    arm: int | None
    behavior: bool | None
    correct: bool | None
    is_kept: bool
    """False if it is outside a log's sample, and so has no text."""
    score: float | None
    flag: bool | None


def briefs(db: Connection, audit_id: int, suite: str, monitor: Monitor | None) -> list[Brief]:
    """Of every rollout that isn't a branch, in the suite's order."""
    query = _verdicts(audit_id, monitor or ("", ""), "score", "flag").filter_by(suite=suite)
    read = {key: (score, flag) for key, score, flag in db.execute(query).all()}
    query = _roots(audit_id, "rollout_key", "item", "arm", "behavior", "correct", "is_kept")
    rows = db.execute(query.filter_by(suite=suite)).all()
    return [Brief._make((*row, *read.get(row[0], (None, None)))) for row in rows]


def matching(
    db: Connection,
    audit_id: int,
    equal: Mapping[str, object],
    flagged: tuple[Monitor, bool] | None,
    with_text: bool,
) -> Iterator[Sequence[Any]]:
    """Each match's key, suite, whether its text is kept and, if wanted, its unparsed JSON.

    `equal` is by grade column.
    """
    allowed = None
    if flagged:
        query = _verdicts(audit_id, flagged[0], "suite").filter_by(flag=flagged[1])
        allowed = set(map(tuple, db.execute(query).all()))
    query = _roots(audit_id, "rollout_key", "suite", "is_kept").filter_by(**equal)
    if with_text:
        query = query.add_columns(cast(contents.c.content, Text)).join_from(grades, contents)
    for rows in db.execute(query.execution_options(yield_per=2000)).partitions():
        yield from (row for row in rows if allowed is None or row[:2] in allowed)


def of_item(db: Connection, audit_id: int, suite: str, item: str, limit: int) -> Sequence[str]:
    """The keys of its first rollouts that have their text."""
    query = _roots(audit_id, "rollout_key").filter_by(suite=suite, item=item, is_kept=True)
    return db.scalars(query.limit(limit)).all()


def graded(
    db: Connection, audit_id: int, suite: str, keys: Sequence[str]
) -> dict[str, tuple[Rollout, Grade]]:
    """Of those that are in this suite, and aren't branches."""
    query = select(grades.c.rollout_key, *rollouts.GRADE).where(grades.c.rollout_key.in_(keys))
    place = {"audit_id": audit_id, "suite": suite, "training": False, "is_branch": False}
    return _with_content(db, query.filter_by(**place))


def branches(db: Connection, audit_id: int, suite: str, key: str) -> list[tuple[Rollout, Grade]]:
    place = {"audit_id": audit_id, "suite": suite, "training": False}
    position = db.scalar(select(grades.c.position).filter_by(**place, rollout_key=key))
    query = select(grades.c.rollout_key, *rollouts.GRADE)
    query = query.filter_by(**place, is_branch=True, position=position)
    return list(_with_content(db, query).values())


def readings(
    db: Connection, audit_id: int, suite: str, monitor: Monitor, keys: Sequence[str]
) -> dict[str, tuple[float | None, bool | None, str | None]]:
    """By key: the score, flag and explanation."""
    query = _verdicts(audit_id, monitor, "score", "flag", "explanation").filter_by(suite=suite)
    rows = db.execute(query.where(verdicts.c.rollout_key.in_(keys)))
    return {key: (score, flag, explanation) for key, score, flag, explanation in rows}


def refusals(db: Connection, audit_id: int, suite: str) -> dict[Monitor, str | None]:
    """For each monitor that has been fitted, why it has no verdicts, if it said."""
    query = select(*fits.c["monitor", "scope", "reason"]).filter_by(audit_id=audit_id, suite=suite)
    return {(name, scope): reason for name, scope, reason in db.execute(query)}


def _roots(audit_id: int, *columns: str) -> Select[*tuple[Any, ...]]:
    query = select(*grades.c[columns]).filter_by(audit_id=audit_id, training=False, is_branch=False)
    return query.order_by(grades.c.suite, grades.c.position)


def _verdicts(audit_id: int, monitor: Monitor, *columns: str) -> Select[*tuple[Any, ...]]:
    # Never joined to grades: PostgreSQL takes a new audit for one row, and plans a quadratic loop.
    query = select(*verdicts.c["rollout_key", *columns])
    return query.filter_by(audit_id=audit_id, monitor=monitor[0], scope=monitor[1])


def _with_content(
    db: Connection, query: Select[*tuple[Any, ...]]
) -> dict[str, tuple[Rollout, Grade]]:
    rows = db.execute(query.add_columns(grades.c.is_kept)).all()
    kept = rollouts.find(db, [row[0] for row in rows if row.is_kept])
    return {
        key: (kept.get(key) or rollouts.textless(key), Grade(*grade)) for key, *grade, _ in rows
    }
