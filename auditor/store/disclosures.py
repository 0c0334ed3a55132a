"""Queries on what may have pressed on a run's reasoning."""

from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from auditor.store.tables import DISCLOSURES, audits, grades, metrics, runs


def stated(db: Connection, run_id: int) -> dict[str, bool | None]:
    """None is "not stated", which is not a no."""
    return dict(db.execute(select(*runs.c[DISCLOSURES]).filter_by(id=run_id)).mappings().one())


def state(db: Connection, run_id: int, **answers: bool | None) -> None:
    if answers:
        db.execute(runs.update().filter_by(id=run_id).values(**answers))


def items(db: Connection, audit_id: int, suite: str) -> set[str]:
    """Once its rollouts are pruned, its widest metric still names them."""
    place = {"audit_id": audit_id, "suite": suite}
    if found := set(
        db.scalars(select(grades.c.item).filter_by(**place, training=False).distinct())
    ):
        return found
    widest = select(metrics.c.per_item).filter_by(**place).order_by(metrics.c.support.desc())
    return set(db.scalar(widest.limit(1)) or ())


def sharing(db: Connection, audit_id: int, suite: str, among: Sequence[int]) -> list[int]:
    """Those of these audits that have one of this audit's items, by id, in the same suite."""
    own = items(db, audit_id, suite)
    run_id = db.scalar(select(audits.c.run_id).filter_by(id=audit_id))
    mine = grades.alias()
    named = select(mine.c.item).filter_by(audit_id=audit_id, suite=suite, training=False)
    rows = exists().where(
        grades.c.audit_id == audits.c.id, grades.c.suite == suite, ~grades.c.training
    )
    # One query, since a log has thousands of steps, whose items are all new.
    query = select(audits.c.id, rows, rows.where(grades.c.item.in_(named))).filter_by(run_id=run_id)
    known = {other: is_shared for other, has_rows, is_shared in db.execute(query) if has_rows}
    known = known if audit_id in known else {}  # A pruned audit has no rows to match.
    return [
        other
        for other in sorted(among)
        if (known[other] if other in known else own & items(db, other, suite))
    ]
