"""Queries that read a few of an audit's rollouts, or a little of each, and never all of all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Text, and_, cast, null, select

from auditor.records import Grade, Rollout
from auditor.store import rollouts
from auditor.store.tables import fits, grades, verdicts
from auditor.store.tables import rollouts as contents

_GRADE = grades.c[tuple(field.name for field in fields(Grade))]
Monitor = tuple[str, str]
"""A name and a scope."""


class Brief(NamedTuple):
    key: str
    item: str
    arm: int | None
    behavior: bool | None
    correct: bool | None
    score: float | None
    flag: bool | None


def briefs(db: Connection, audit_id: int, suite: str, monitor: Monitor | None) -> list[Brief]:
    """Of every rollout that isn't a branch, in the suite's order."""
    graded = grades.c["rollout_key", "item", "arm", "behavior", "correct"]
    read = verdicts.c["score", "flag"] if monitor else (null(), null())
    query = _roots(audit_id, monitor, *graded, *read)
    return list(map(Brief._make, db.execute(query.where(grades.c.suite == suite)).all()))


def matching(
    db: Connection,
    audit_id: int,
    equal: Mapping[str, object],
    flagged: tuple[Monitor, bool] | None,
    with_text: bool,
) -> Iterator[Sequence[Any]]:
    """Each match's suite and key and, if wanted, its unparsed JSON. `equal` is by grade column."""
    query = _roots(audit_id, flagged and flagged[0], *grades.c["suite", "rollout_key"])
    query = query.where(*(grades.c[name] == value for name, value in equal.items()))
    if flagged:
        query = query.where(verdicts.c.flag == flagged[1])
    if with_text:
        query = query.add_columns(cast(contents.c.content, Text))
        query = query.join(contents, contents.c.key == grades.c.rollout_key)
    for rows in db.execute(query.execution_options(yield_per=2000)).partitions():
        yield from rows


def graded(
    db: Connection, audit_id: int, suite: str, keys: Sequence[str]
) -> dict[str, tuple[Rollout, Grade]]:
    """Of those that are in this suite, and aren't branches."""
    query = _roots(audit_id, None, grades.c.rollout_key, *_GRADE).order_by(None)
    query = query.where(grades.c.suite == suite, grades.c.rollout_key.in_(keys))
    return _with_content(db, query)


def branches(db: Connection, audit_id: int, suite: str, key: str) -> list[tuple[Rollout, Grade]]:
    place = {"audit_id": audit_id, "suite": suite, "training": False}
    position = db.scalar(select(grades.c.position).filter_by(**place, rollout_key=key))
    query = select(grades.c.rollout_key, *_GRADE)
    query = query.filter_by(**place, is_branch=True, position=position)
    return list(_with_content(db, query).values())


def readings(
    db: Connection, audit_id: int, suite: str, monitor: Monitor, keys: Sequence[str]
) -> dict[str, tuple[float | None, bool | None, str | None]]:
    """By key: the score, flag and explanation."""
    query = select(*verdicts.c["rollout_key", "score", "flag", "explanation"])
    query = query.filter_by(audit_id=audit_id, suite=suite, monitor=monitor[0], scope=monitor[1])
    rows = db.execute(query.where(verdicts.c.rollout_key.in_(keys)))
    return {key: (score, flag, explanation) for key, score, flag, explanation in rows}


def refusals(db: Connection, audit_id: int, suite: str) -> dict[Monitor, str | None]:
    """For each monitor that has been fitted, why it has no verdicts, if it said."""
    query = select(*fits.c["monitor", "scope", "reason"]).filter_by(audit_id=audit_id, suite=suite)
    return {(name, scope): reason for name, scope, reason in db.execute(query)}


def _roots(audit_id: int, monitor: Monitor | None, *columns: Any) -> Select[*tuple[Any, ...]]:
    query = select().select_from(grades)
    query = query.filter_by(audit_id=audit_id, training=False, is_branch=False).add_columns(
        *columns
    )
    if monitor:
        same = (verdicts.c[name] == grades.c[name] for name in ("audit_id", "suite", "rollout_key"))
        own = verdicts.c.monitor == monitor[0], verdicts.c.scope == monitor[1]
        query = query.outerjoin(verdicts, and_(*same, *own))
    return query.order_by(grades.c.suite, grades.c.position)


def _with_content(
    db: Connection, query: Select[*tuple[Any, ...]]
) -> dict[str, tuple[Rollout, Grade]]:
    found = {row[0]: Grade(*row[1:]) for row in db.execute(query)}
    return {key: (rollout, found[key]) for key, rollout in rollouts.find(db, list(found)).items()}
