"""Queries on the audits, beyond a run's baseline, whose fitted monitors score later steps."""

from sqlalchemy import Connection, select

from auditor.store.results import Place
from auditor.store.tables import audits, frozen_fits


def add(db: Connection, run_id: int, place: Place) -> None:
    db.execute(frozen_fits.delete().filter_by(**vars(place)))
    db.execute(frozen_fits.insert().values(run_id=run_id, **vars(place)))


def before(db: Connection, run_id: int, place: Place, step: int) -> list[int]:
    """The ids of those for this suite and monitor at earlier steps, latest first."""
    same = {name: getattr(place, name) for name in ("suite", "monitor", "scope")}
    query = select(frozen_fits.c.audit_id).filter_by(run_id=run_id, **same)
    query = query.join(audits, audits.c.id == frozen_fits.c.audit_id).where(audits.c.step < step)
    return list(db.scalars(query.order_by(audits.c.step.desc(), audits.c.id.desc())))


def clear(db: Connection, run_id: int, suite: str) -> None:
    db.execute(frozen_fits.delete().filter_by(run_id=run_id, suite=suite))
