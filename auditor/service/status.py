"""What the service is doing, for `auditor status` and the HTTP API."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection

from auditor.alerts import coverage, wording
from auditor.alerts.coverage import Coverage
from auditor.core.series import uncompared
from auditor.core.settings import Settings
from auditor.pipeline import baselines
from auditor.store import Store, audits, jobs, looks, outbox, watches, workers
from auditor.store.audits import Audit
from auditor.store.watches import Watch
from auditor.store.workers import Worker


@dataclass(frozen=True)
class AuditStatus:
    id: int
    run: str
    step: int
    source: str
    state: str
    stage: str | None
    done: int | None
    total: int | None
    error: str | None
    note: str | None
    same_as: int | None
    is_baseline: bool
    created_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True)
class Incomplete:
    step: int | None
    """None for a log that is yet to say which it is."""
    reason: str


@dataclass(frozen=True)
class WatchStatus:
    id: int
    run: str
    source: str
    every: int | None
    state: str
    error: str | None
    incomplete: list[Incomplete]
    polled_at: datetime | None
    follows: Literal["checkpoints", "logs", "either"]
    """A folder that has shown neither is watched for `either`."""


@dataclass(frozen=True)
class RunGap:
    run: str
    step: int
    reason: str


@dataclass(frozen=True)
class Queue:
    name: str
    queued: int
    running: int
    workers: int
    is_open: bool
    """Whether a worker would take a job of any run. `watch FOLDER` takes only its own run's."""
    stranded: int
    """How many of its queued jobs no worker will take."""


@dataclass(frozen=True)
class Service:
    audits: dict[str, int]
    queues: list[Queue]
    workers: list[Worker]
    undelivered: int


@dataclass(frozen=True)
class Status:
    audits: list[AuditStatus]
    counts: dict[str, int]
    watches: list[WatchStatus]
    gaps: list[RunGap]
    queues: list[Queue]
    workers: list[Worker]
    undelivered: int
    coverage: list[Coverage]


def overview(store: Store, run: str | None, limit: int) -> Status:
    """With the newest `limit` audits."""
    with store.transaction() as db:
        run_id = None if run is None else audits.run_named(db, run)
        followed, shared = watches.page(db, run_id), of_service(store, db)
        runs = {watch.run_id: watch.run for watch in followed}
        return Status(
            [
                of_audit(db, audit, store.settings)
                for audit in audits.page(db, run_id, None, None, limit)[::-1]
            ],
            audits.count_by_state(db, run_id),
            [of_watch(watch) for watch in followed],
            [RunGap(runs[n], **vars(gap)) for n in runs for gap in watches.gaps_of(db, n)],
            shared.queues,
            shared.workers,
            shared.undelivered,
            coverage.of_runs(db, store.settings, run_id),
        )


def of_service(store: Store, db: Connection) -> Service:
    alive = workers.seen_within(db, timedelta(seconds=store.settings.stale_after))
    counts = jobs.count_open(db)
    queues = []
    for name in jobs.QUEUES:
        listening = [worker for worker in alive if name in worker.queues]
        served = {worker.run_id for worker in listening if not worker.trouble}
        stranded = 0 if None in served else jobs.count_ready(db, name, list(filter(None, served)))
        queued, running = (counts.get((name, state), 0) for state in ("queued", "running"))
        queues.append(Queue(name, queued, running, len(listening), None in served, stranded))
    return Service(audits.count_by_state(db), queues, alive, outbox.count_failing(db))


def of_audit(db: Connection, audit: Audit, settings: Settings) -> AuditStatus:
    stage = jobs.current_stage(db, audit.id) if audit.state in audits.OPEN else None
    sizes = jobs.sizes(db, audit.id, stage) if stage else {}
    held = looks.baselines_of(db, audit.run_id).values()
    same = "id", "run", "step", "source", "state", "error", "same_as", "created_at", "finished_at"
    return AuditStatus(
        **{name: getattr(audit, name) for name in same},
        stage=stage,
        done=sizes.get("done", 0) if stage else None,
        total=sum(sizes.values()) if stage else None,
        note=_interruption(db, audit, settings) or note_on(db, audit),
        is_baseline=any(baseline.id == audit.id for baseline in held),
    )


def note_on(db: Connection, audit: Audit) -> str | None:
    """Why a scored audit couldn't raise a drop alert, since silence would pass for good news."""
    if audit.is_scored and audit.state == "running" and (base := baselines.awaited(db, audit)):
        return f"Not compared yet: waiting for the baseline, audit {base.id} at step {base.step}."
    found = looks.of_audit(db, audit.id)
    untested = uncompared(found)
    reasons = " ".join(dict.fromkeys(str(look.reason) for look in untested))
    names = ", ".join(dict.fromkeys(wording.name(look.series) for look in untested))
    which = f": {names}" if len(untested) < len(found) else ""
    return f"Not compared{which}. {reasons}" if untested else None


def _interruption(db: Connection, audit: Audit, settings: Settings) -> str | None:
    found = audit.state in audits.OPEN and jobs.interrupted(db, audit.id, settings.stale_after)
    if not found:
        return None
    worker, error = found
    if error:
        return f"A job failed, and waits to be tried again. {error}"
    return f"Its worker is gone ({worker}). The job waits for another."


def of_watch(watch: Watch) -> WatchStatus:
    same = "id", "run", "source", "every", "state", "error", "polled_at"
    incomplete = [Incomplete(entry["step"], entry["reason"]) for entry in watch.waiting]
    shown = {name: getattr(watch, name) for name in same}
    if not watch.follows_logs:
        return WatchStatus(**shown, incomplete=incomplete, follows="checkpoints")
    is_open = watch.request["suites"] and not watch.newest
    return WatchStatus(**shown, incomplete=incomplete, follows="either" if is_open else "logs")
