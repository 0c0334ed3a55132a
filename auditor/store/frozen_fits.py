"""Queries on the audits, beyond a run's baseline, whose fitted monitors score later steps."""

from sqlalchemy import Connection, select

from auditor.core.records import Metric
from auditor.core.series import Series
from auditor.store.results import Place, has_dims
from auditor.store.tables import audits, frozen_fits, metrics


def add(db: Connection, run_id: int, place: Place) -> None:
    db.execute(frozen_fits.delete().filter_by(**vars(place)))
    db.execute(frozen_fits.insert().values(run_id=run_id, **vars(place)))


def before(db: Connection, run_id: int, place: Place, step: int) -> list[int]:
    """The ids of those for this suite and monitor at earlier steps, latest first."""
    same = {name: getattr(place, name) for name in ("suite", "monitor", "scope")}
    query = select(frozen_fits.c.audit_id).filter_by(run_id=run_id, **same)
    query = query.join(audits, audits.c.id == frozen_fits.c.audit_id).where(audits.c.step < step)
    return list(db.scalars(query.order_by(audits.c.step.desc(), audits.c.id.desc())))


def record(
    db: Connection, run_id: int, series: Series, between: tuple[int, int], limit: int
) -> list[Metric]:
    """A series' values and supports at the first steps between these two."""
    same = (metrics.c[name] == value for name, value in vars(series).items() if name != "dims")
    steps = audits.c.run_id == run_id, audits.c.step > between[0], audits.c.step < between[1]
    first = select(audits.c.id).where(*steps, ~audits.c.left_behind)
    first = first.order_by(audits.c.step).limit(limit).correlate(None)
    query = select(*metrics.c["value", "support"]).join_from(metrics, audits)
    query = query.where(audits.c.id.in_(first), *same, has_dims([series.dims]))
    rows = db.execute(query.order_by(audits.c.step))
    return [Metric(series.suite, series.metric, value=v, support=n) for v, n in rows]


def lenders(db: Connection, run_id: int, suite: str) -> frozenset[tuple[object, ...]]:
    query = select(*frozen_fits.c["audit_id", "monitor", "scope"])
    return frozenset(map(tuple, db.execute(query.filter_by(run_id=run_id, suite=suite))))


def is_lent(db: Connection, audit_id: int) -> bool:
    return db.scalar(select(frozen_fits.c.suite).filter_by(audit_id=audit_id).limit(1)) is not None


def remove(db: Connection, audit_id: int) -> None:
    db.execute(frozen_fits.delete().filter_by(audit_id=audit_id))


def clear(db: Connection, run_id: int, suite: str) -> None:
    db.execute(frozen_fits.delete().filter_by(run_id=run_id, suite=suite))
