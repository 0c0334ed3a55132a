"""Queries on a run's baselines, and on each audit's comparisons with its past."""

from collections.abc import Collection, Iterator, Sequence

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from auditor.core.series import Look
from auditor.store import audits
from auditor.store.audits import Audit
from auditor.store.tables import audits as audit_rows
from auditor.store.tables import baselines, looks

_LOOK = TypeAdapter(Look)


def baselines_of(db: Connection, run_id: int) -> dict[str, Audit]:
    """By suite."""
    rows = db.execute(select(baselines).filter_by(run_id=run_id).order_by(baselines.c.suite))
    return {row.suite: audits.get(db, row.audit_id) for row in rows.all()}


def chosen_suites(db: Connection, run_id: int) -> set[str]:
    """Those whose baseline the user chose."""
    return set(db.scalars(select(baselines.c.suite).filter_by(run_id=run_id, is_chosen=True)))


def set_baseline(
    db: Connection, run_id: int, suite: str, audit: Audit | None, is_chosen: bool = False
) -> None:
    place = {"run_id": run_id, "suite": suite}
    db.execute(baselines.delete().filter_by(**place))
    if audit:
        db.execute(baselines.insert().values(**place, audit_id=audit.id, is_chosen=is_chosen))


def replace(db: Connection, audit_id: int, suite: str, new: Sequence[Look]) -> None:
    place = {"audit_id": audit_id, "suite": suite}
    db.execute(looks.delete().filter_by(**place))
    rows = [{"series": x.series.key, "content": _LOOK.dump_python(x, mode="json")} for x in new]
    if rows:
        db.execute(looks.insert(), [place | row for row in rows])


def of_audit(db: Connection, audit_id: int) -> list[Look]:
    query = select(looks.c.content).filter_by(audit_id=audit_id).order_by(looks.c.series)
    return [_LOOK.validate_python(content) for content in db.scalars(query)]


def of_run(
    db: Connection, run_id: int, among: Collection[int] | None = None, suite: str | None = None
) -> list[tuple[int, Look]]:
    """With their audits' ids."""
    chosen = audit_rows.c.run_id == run_id if among is None else looks.c.audit_id.in_(among)
    query = select(looks.c.audit_id, looks.c.content).join(audit_rows).where(chosen)
    query = query if suite is None else query.where(looks.c.suite == suite)
    return [(audit_id, _LOOK.validate_python(content)) for audit_id, content in db.execute(query)]


def before(db: Connection, run_id: int, suite: str, step: int) -> Iterator[tuple[int, list[Look]]]:
    """By audit, from the latest step before this one. Each is read only when it is asked for."""
    query = select(audit_rows.c.id).filter_by(run_id=run_id).where(audit_rows.c.step < step)
    query = query.order_by(audit_rows.c.step.desc(), audit_rows.c.id.desc())
    for audit_id in db.scalars(query).all():
        yield audit_id, [look for look in of_audit(db, audit_id) if look.series.suite == suite]
