"""Queries on what may have pressed on a run's reasoning."""

from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from auditor.store.tables import audits, grades, runs

QUESTIONS = ("reward_saw_reasoning", "audits_steered")


def stated(db: Connection, run_id: int) -> dict[str, bool | None]:
    """None is "not stated", which is not a no."""
    return dict(db.execute(select(*runs.c[QUESTIONS]).filter_by(id=run_id)).mappings().one())


def state(db: Connection, run_id: int, **answers: bool | None) -> None:
    if answers:
        db.execute(runs.update().filter_by(id=run_id).values(**answers))


def items(db: Connection, audit_id: int, suite: str) -> set[str]:
    query = select(grades.c.item).filter_by(audit_id=audit_id, suite=suite, training=False)
    return set(db.scalars(query.distinct()))


def sharing(db: Connection, audit_id: int, suite: str, among: Sequence[int]) -> list[int]:
    """Those of these audits that have one of this audit's items, by id, in the same suite."""
    own = select(grades.c.item).filter_by(audit_id=audit_id, suite=suite, training=False)
    other = grades.alias()
    shares = exists().where(
        other.c.audit_id == audits.c.id, other.c.suite == suite, other.c.item.in_(own)
    )
    query = select(audits.c.id).where(audits.c.id.in_(among), shares)
    return list(db.scalars(query.order_by(audits.c.id)))
