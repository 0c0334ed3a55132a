"""The jobs table, which is the queue. A broker's message only tells a worker to look at it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from auditor.store.audits import LARGEST_ID
from auditor.store.database import now
from auditor.store.tables import audits, jobs

QUEUES = ("cpu", "judge", "cuda")
LOCAL = "local"
"""The queue of jobs that only the command which made them can run."""
REPLAY = "replay"
"""The stage that is added to a finished audit, and goes ahead of whatever else it has to do."""

# Lower goes first, and ties go by age. So audits that have begun end before others begin.
COMPARING, BEGUN, SUBMITTED = range(3)


@dataclass(frozen=True)
class Job:
    stage: str
    spec: Mapping[str, Any]
    size: int = 1
    """Its share of the stage's work, for progress."""
    queue: str = "cpu"
    priority: int = BEGUN
    id: int = 0
    audit_id: int = 0
    state: str = "waiting"
    attempts: int = 0
    token: str | None = None
    """Names one worker's attempt. Every write that the attempt makes is conditional on it."""
    error: str | None = None


@dataclass(frozen=True)
class Backlog:
    """Those of a run's open jobs that are alike."""

    queue: str
    state: str
    is_submitted: bool
    was_taken: bool
    is_open_to_commands: bool
    """Comparisons that no worker has tried, which a command may be doing without claiming them."""
    oldest: datetime
    """Of the running jobs' heartbeats, or of the times at which the others became ready."""
    newest: datetime


_LIVE = jobs.c.state.in_(("queued", "running"))
_OPEN = jobs.c.state.in_(("queued", "running", "blocked"))
_COLUMNS = jobs.c[tuple(field.name for field in fields(Job))]


def add(db: Connection, audit_id: int, new: Sequence[Job]) -> None:
    """Their order is that of the stages."""
    given = ("stage", "spec", "size", "queue", "priority", "state")
    rows = [{name: getattr(job, name) for name in given} | {"audit_id": audit_id} for job in new]
    db.execute(jobs.insert(), rows)


def of_audit(db: Connection, audit_id: int, stage: str | None = None) -> list[Job]:
    wanted = [jobs.c.stage == stage] if stage else []
    return _select(db, jobs.c.audit_id == audit_id, *wanted)


def state_of(db: Connection, job: Job) -> str:
    return str(db.scalar(select(jobs.c.state).where(jobs.c.id == job.id)))


def current_stage(db: Connection, audit_id: int) -> str | None:
    """The first that has a job left to do."""
    query = select(jobs.c.stage).where(jobs.c.audit_id == audit_id, jobs.c.state != "done")
    stage: str | None = db.scalar(query.order_by(jobs.c.stage != REPLAY, jobs.c.id).limit(1))
    return stage


def sizes(db: Connection, audit_id: int, stage: str) -> dict[str, int]:
    """A stage's work, by state."""
    query = select(jobs.c.state, func.sum(jobs.c.size)).filter_by(audit_id=audit_id, stage=stage)
    return dict(db.execute(query.group_by(jobs.c.state)).all())


def move(db: Connection, audit_id: int, old: Sequence[str], new: str, **same: object) -> None:
    """Changes the state of an audit's jobs that have these values. It ends any attempt on them."""
    update = jobs.update().filter_by(audit_id=audit_id, **same).where(jobs.c.state.in_(old))
    db.execute(update.values(state=new, token=None, attempts=0, error=None, queued_at=now(db)))


def claim(db: Connection, queue: str, worker: str, run_id: int | None = None) -> Job | None:
    """Takes the most urgent job of a queue, in one statement."""
    best = select(jobs.c.id).where(*_ready(queue), *_of_run(run_id))
    best = best.order_by(jobs.c.priority, jobs.c.id).limit(1).with_for_update(skip_locked=True)
    attempt = {"token": uuid4().hex, "attempts": jobs.c.attempts + 1, "heartbeat": now(db)}
    update = jobs.update().where(jobs.c.id == best.scalar_subquery())
    update = update.values(state="running", worker=worker, **attempt)
    row = db.execute(update.returning(*_COLUMNS)).mappings().first()
    return Job(**row) if row else None


def write(db: Connection, job: Job, **values: object) -> bool:
    """False, with nothing written, if the job is no longer this attempt's to change.

    A command that runs a job in its own process has no token, and whoever ends the job first wins.
    """
    mine = jobs.c.token == job.token if job.token else _LIVE
    return db.execute(jobs.update().where(jobs.c.id == job.id, mine).values(**values)).rowcount == 1


def beat(db: Connection, job: Job) -> bool:
    return write(db, job, heartbeat=now(db))


def complete(db: Connection, job: Job) -> bool:
    return write(db, job, state="done", token=None)


def give_back(db: Connection, job: Job, queue: str | None = None) -> None:
    """Returns a job to a queue, without counting the attempt."""
    undone = {"state": "queued", "token": None, "attempts": job.attempts - 1}
    write(db, job, queue=queue or job.queue, **undone)


def stale(db: Connection, seconds: float, job_id: int | None = None) -> list[Job]:
    cutoff = now(db) - timedelta(seconds=seconds)
    where = [jobs.c.state == "running", jobs.c.heartbeat < cutoff]
    if db.dialect.name == "postgresql":
        # No heartbeat could be written while the server was down.
        where.append(func.pg_postmaster_start_time() < cutoff)
    if job_id:
        where.append(jobs.c.id == job_id)
    return _select(db, *where)


def ready(db: Connection, queue: str, at_most: int) -> int:
    some = select(jobs.c.id).where(*_ready(queue)).order_by(jobs.c.priority, jobs.c.id)
    return db.execute(select(func.count()).select_from(some.limit(at_most).subquery())).scalar_one()


def any_open(db: Connection, run_id: int | None) -> bool:
    """Among those that a worker has, or could take."""
    taken = _LIVE, jobs.c.queue.in_(QUEUES)
    query = select(jobs.c.id).where(*taken, *_of_run(run_id))
    return db.scalar(query.limit(1)) is not None


def count_open(db: Connection) -> dict[tuple[str, str], int]:
    """By queue and state."""
    groups = jobs.c["queue", "state"]
    query = select(*groups, func.count()).where(_LIVE)
    return {(row[0], row[1]): row[2] for row in db.execute(query.group_by(*groups))}


def backlog(db: Connection, run_id: int) -> list[Backlog]:
    """It reads only open jobs, however many the run has done."""
    since = case((jobs.c.state == "running", jobs.c.heartbeat), else_=jobs.c.queued_at)
    found = select(
        jobs.c.queue,
        jobs.c.state,
        audits.c.request.is_not(None).label("is_submitted"),
        (jobs.c.attempts > 0).label("was_taken"),
        ((jobs.c.priority == COMPARING) & (jobs.c.attempts == 0)).label("is_open_to_commands"),
        func.coalesce(since, audits.c.created_at).label("since"),
    ).join(audits)
    # With the sum, SQLite can't start from the index of the run's audits.
    mine = _OPEN, audits.c.run_id + 0 == run_id
    *alike, time = found.where(*mine).subquery().c
    query = select(*alike, func.min(time).label("oldest"), func.max(time).label("newest"))
    rows = db.execute(query.group_by(*alike).order_by(*alike)).mappings()
    return [Backlog(**row) for row in rows]


def open_runs(db: Connection) -> set[int]:
    return set(db.scalars(select(audits.c.run_id).join(jobs).where(_OPEN).distinct()))


def count_ready(db: Connection, queue: str, but_for_runs: Collection[int]) -> int:
    query = select(func.count()).select_from(jobs.join(audits)).where(*_ready(queue))
    return db.execute(query.where(audits.c.run_id.not_in(but_for_runs))).scalar_one()


def interrupted(db: Connection, audit_id: int, stale_after: float) -> tuple[str, str | None] | None:
    """The last worker, and its error if any, of a job that is yet to be taken over."""
    cutoff = now(db) - timedelta(seconds=stale_after)
    is_silent = (jobs.c.state == "running") & (jobs.c.heartbeat < cutoff)
    is_back = (jobs.c.state == "queued") & (jobs.c.attempts > 0)
    query = select(jobs.c.worker, jobs.c.error).filter_by(audit_id=audit_id)
    row = db.execute(query.where(is_silent | is_back).order_by(jobs.c.id).limit(1)).first()
    return (row.worker, row.error) if row else None


def comparisons(db: Connection, run_id: int, *states: str) -> list[Job]:
    """The run's jobs of the stages after scoring."""
    found = jobs.c.state.in_(states), jobs.c.queue.in_(QUEUES), jobs.c.priority == COMPARING
    return _select(db, *found, *_of_run(run_id))


def is_comparing(db: Connection, run_id: int) -> bool:
    found = _LIVE, jobs.c.queue.in_(QUEUES), jobs.c.stage.in_(("compare", REPLAY))
    return db.scalar(select(jobs.c.id).where(*found, *_of_run(run_id)).limit(1)) is not None


def first_replayed(db: Connection, run_id: int) -> int | None:
    """The earliest step whose states are made again for a comparison that is still to come."""
    replay = jobs.alias()
    is_replayed = exists().where(replay.c.audit_id == audits.c.id, replay.c.stage == REPLAY)
    query = select(func.min(audits.c.step)).select_from(jobs.join(audits))
    # With the sum, SQLite starts from the open jobs, and not from the run's audits.
    own = _OPEN, jobs.c.stage.in_(("compare", REPLAY)), audits.c.run_id + 0 == run_id
    step: int | None = db.scalar(query.where(*own, is_replayed))
    return step


def blocked_audits(db: Connection, run_id: int, up_to: int | None) -> list[int]:
    """Their ids, by step."""
    query = select(audits.c.id, audits.c.step).select_from(jobs.join(audits)).distinct()
    query = query.where(jobs.c.state == "blocked", audits.c.run_id + 0 == run_id)
    query = query if up_to is None else query.where(audits.c.step <= up_to)
    return list(db.scalars(query.order_by(audits.c.step)))


def uncompared(db: Connection, run_id: int, suite: str) -> set[int]:
    """The ids of the run's audits that have yet to compare this suite."""
    found = _select(db, jobs.c.stage == "compare", jobs.c.state != "done", *_of_run(run_id))
    return {job.audit_id for job in found if job.spec["suite"] == suite}


def next_in_line(db: Connection, watch_id: int | None, stage: str) -> tuple[int, int] | None:
    """The step and id of a watched log's earliest audit that is yet to `plan`, or to `compare`."""
    undone = jobs.c.stage == "plan" if stage == "plan" else jobs.c.stage != "log"
    query = select(audits.c.step, audits.c.id).join(jobs).where(_OPEN, undone)
    query = query.where(audits.c.watch_id == watch_id, audits.c.extents.is_not(None))
    row = db.execute(query.order_by(audits.c.step, audits.c.id).limit(1)).first()
    return (row.step, row.id) if row else None


def demote(db: Connection, watch_id: int, except_audits: Sequence[int]) -> None:
    """Sends a watch's audits that haven't begun to the back, where the newest goes first."""
    behind = select(audits.c.id).filter_by(watch_id=watch_id, state="queued")
    update = jobs.update().filter_by(state="queued", priority=SUBMITTED)
    update = update.where(jobs.c.audit_id.in_(behind), jobs.c.audit_id.not_in(except_audits))
    db.execute(update.values(priority=LARGEST_ID - jobs.c.audit_id))


def promote(db: Connection, audit_id: int) -> None:
    db.execute(jobs.update().filter_by(audit_id=audit_id, stage="plan").values(priority=SUBMITTED))


def _ready(queue: str) -> tuple[ColumnElement[bool], ...]:
    return jobs.c.state == "queued", jobs.c.queue == queue


def _of_run(run_id: int | None) -> list[ColumnElement[bool]]:
    owner = select(audits.c.run_id).where(audits.c.id == jobs.c.audit_id).scalar_subquery()
    return [] if run_id is None else [owner == run_id]


def _select(db: Connection, *where: ColumnElement[bool]) -> list[Job]:
    query = select(*_COLUMNS).where(*where).order_by(jobs.c.id)
    return [Job(**row) for row in db.execute(query).mappings()]
