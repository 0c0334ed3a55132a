"""Queries on runs, checkpoints, audits and their jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Table, func, select

from auditor.errors import InputError, unknown
from auditor.records import Finding
from auditor.store.database import insert_new
from auditor.store.tables import audits, checkpoints, jobs, runs


@dataclass(frozen=True)
class Audit:
    id: int
    run: str
    step: int
    source: str
    fingerprint: str
    state: str
    recipe: Mapping[str, Any]
    findings: Sequence[Mapping[str, Any]] | None
    finished_at: datetime | None


@dataclass(frozen=True)
class Job:
    stage: str
    spec: Mapping[str, Any]
    size: int = 1
    """Its share of the stage's work, for progress."""
    id: int = 0
    audit_id: int = 0
    state: str = "queued"


_AUDITS = select(
    audits.c.id,
    runs.c.name.label("run"),
    *checkpoints.c["step", "source", "fingerprint"],
    *audits.c["state", "recipe", "findings", "finished_at"],
).select_from(audits.join(checkpoints).join(runs))


def find(db: Connection, run: str, step: int, key: str) -> Audit | None:
    query = _AUDITS.where(runs.c.name == run, checkpoints.c.step == step, audits.c.key == key)
    row = db.execute(query).mappings().first()
    return Audit(**row) if row else None


def get(db: Connection, audit_id: int) -> Audit:
    return Audit(**db.execute(_AUDITS.where(audits.c.id == audit_id)).mappings().one())


def finished(db: Connection, run: str) -> list[Audit]:
    """A run's finished audits, by step and then by age."""
    query = _AUDITS.where(runs.c.name == run).order_by(checkpoints.c.step, audits.c.id)
    found = [Audit(**row) for row in db.execute(query).mappings()]
    if not found:
        raise unknown("run", run, db.scalars(select(runs.c.name).limit(30)).all() or ["none"])
    if not (done := [audit for audit in found if audit.state == "finished"]):
        raise InputError(f'Run "{run}" has no finished audit. Repeat its command to resume it.')
    return done


def create(
    db: Connection,
    run: str,
    step: int,
    checkpoint: tuple[str, str],
    key: str,
    recipe: Mapping[str, Any],
    work: Sequence[Job],
) -> int:
    """Adds an audit of (source, fingerprint) and its jobs, unless another process just has."""
    source, fingerprint = checkpoint
    run_id = _ensure(db, runs, {"name": run})
    identity = {"run_id": run_id, "step": step, "fingerprint": fingerprint}
    checkpoint_id = _ensure(db, checkpoints, identity, source=source)
    identity = {"checkpoint_id": checkpoint_id, "key": key}
    audit_id = _ensure(db, audits, identity, recipe=recipe, state="unfinished")
    if not db.scalar(select(func.count()).where(jobs.c.audit_id == audit_id)):
        shared = {"audit_id": audit_id, "state": "queued"}
        rows = [{"stage": j.stage, "spec": j.spec, "size": j.size} | shared for j in work]
        db.execute(jobs.insert(), rows)
    return audit_id


def jobs_of(db: Connection, audit_id: int) -> list[Job]:
    query = select(jobs).where(jobs.c.audit_id == audit_id).order_by(jobs.c.id)
    return [Job(**row) for row in db.execute(query).mappings()]


def is_done(db: Connection, job: Job) -> bool:
    return bool(db.scalar(select(jobs.c.state).where(jobs.c.id == job.id)) == "done")


def complete(db: Connection, job: Job) -> bool:
    """Marks a job done. False if another process has, whose results then stand."""
    update = jobs.update().where(jobs.c.id == job.id, jobs.c.state != "done").values(state="done")
    return db.execute(update).rowcount == 1


def requeue(db: Connection, audit_id: int, stage: str) -> None:
    db.execute(jobs.update().filter_by(audit_id=audit_id, stage=stage).values(state="queued"))


def finish(db: Connection, audit_id: int, findings: Sequence[Finding]) -> None:
    values = {"state": "finished", "error": None, "findings": [asdict(f) for f in findings]}
    db.execute(
        audits.update().where(audits.c.id == audit_id).values(values | {"finished_at": func.now()})
    )


def fail(db: Connection, audit_id: int, error: str) -> None:
    unfinished = audits.update().where(audits.c.id == audit_id, audits.c.state != "finished")
    db.execute(unfinished.values(state="failed", error=error))


def _ensure(db: Connection, table: Table, identity: Mapping[str, object], **rest: object) -> int:
    insert_new(db, table, [{**identity, **rest}])
    return int(db.execute(select(table.c.id).filter_by(**identity)).scalar_one())
