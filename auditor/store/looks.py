"""Queries on a run's baselines, and on each audit's comparisons with them."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from auditor.series import Look
from auditor.store import audits
from auditor.store.audits import Audit
from auditor.store.tables import audits as audit_rows
from auditor.store.tables import baselines, looks

_LOOK = TypeAdapter(Look)


class Verdict(NamedTuple):
    series: str
    id: int
    """The audit's."""
    step: int
    fingerprint: str | None
    was_submitted: bool
    verdict: str
    floor_verdict: str | None


def baselines_of(db: Connection, run_id: int) -> dict[str, Audit]:
    """By suite."""
    rows = db.execute(select(baselines).filter_by(run_id=run_id).order_by(baselines.c.suite))
    return {row.suite: audits.get(db, row.audit_id) for row in rows.all()}


def set_baseline(db: Connection, run_id: int, suite: str, audit: Audit | None) -> None:
    place = {"run_id": run_id, "suite": suite}
    db.execute(baselines.delete().filter_by(**place))
    if audit:
        db.execute(baselines.insert().values(**place, audit_id=audit.id))


def replace(db: Connection, audit_id: int, suite: str, new: Sequence[Look]) -> None:
    place = {"audit_id": audit_id, "suite": suite}
    db.execute(looks.delete().filter_by(**place))
    for look in new:
        verdicts = {"verdict": look.verdict, "floor_verdict": look.floor_verdict}
        row = {"series": look.series.key, "content": _LOOK.dump_python(look, mode="json")}
        db.execute(looks.insert().values(place | verdicts | row))


def get(db: Connection, audit_id: int, series: str) -> Look:
    query = select(looks.c.content).filter_by(audit_id=audit_id, series=series)
    return _LOOK.validate_python(db.scalar(query))


def of_audit(db: Connection, audit_id: int) -> list[Look]:
    query = select(looks.c.content).filter_by(audit_id=audit_id).order_by(looks.c.series)
    return [_LOOK.validate_python(content) for content in db.scalars(query)]


def of_run(db: Connection, run_id: int) -> list[tuple[int, Look]]:
    """With their audits' ids."""
    query = select(looks.c.audit_id, looks.c.content).join(audit_rows).filter_by(run_id=run_id)
    return [(audit_id, _LOOK.validate_python(content)) for audit_id, content in db.execute(query)]


def verdicts(db: Connection, run_id: int) -> list[Verdict]:
    """By step, and then by age."""
    filed = *audit_rows.c["id", "step", "fingerprint"], audit_rows.c.request.is_not(None)
    columns = looks.c.series, *filed, looks.c.verdict, looks.c.floor_verdict
    query = select(*columns).join_from(looks, audit_rows).where(audit_rows.c.run_id == run_id)
    return list(map(Verdict._make, db.execute(query.order_by(audit_rows.c.step, audit_rows.c.id))))
