"""Queries on what may have pressed on a run's reasoning."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from auditor.store.tables import DISCLOSURES, grades, metrics, runs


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
    found = []
    for other in sorted(among):
        # Nearly always the first item settles it, which spares reading every rollout's row.
        first = select(grades.c.item).filter_by(audit_id=other, suite=suite, training=False)
        if db.scalar(first.limit(1)) in own or own & items(db, other, suite):
            found.append(other)
    return found
