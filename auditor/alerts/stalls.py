"""Why a run's audits are due and aren't happening.

It is worked out from what processes last wrote, so the answer holds when none of them is left.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from auditor.core.settings import MISSED_HEARTBEATS, Settings
from auditor.store import alerts, audits, disk, jobs, presence, watches, workers
from auditor.store.database import now
from auditor.store.jobs import Backlog
from auditor.store.watches import Watch
from auditor.store.workers import Worker

_HEARTBEATS_IDLE = 18
"""For which a worker may leave a ready job untaken. Its pool can take 12 to start."""
_HEARTBEATS_STUCK = 180
"""For work that gives no sign of life, such as copying a checkpoint."""


def stall_of(db: Connection, run_id: int, settings: Settings) -> str | None:
    """None for a run with nothing due, and for one whose work is merely long or behind others'."""
    time, backlog = now(db), jobs.backlog(db, run_id)
    active = [watch for watch in watches.page(db, run_id) if watch.state == "active"]
    is_due = bool(backlog) or any(watch.followed_at for watch in active)
    if is_due and (full := disk.shortage(settings)):
        return full
    reasons = [lapse_of(watch, time, settings) for watch in active]
    if backlog:
        reasons += [
            f"The command that was auditing step {audit.step} was killed. Repeat it to go on."
            for audit in audits.in_commands(db, run_id)
            if not presence.is_held(db, audit.id)
        ]
        able = _workers_for(db, run_id, settings)
        due = [group for group in backlog if _is_due(group, backlog, time, settings)]
        neglected = [(group, _neglect(group, able, time, settings)) for group in due]
        if any(group.was_taken and reason for group, reason in neglected):
            reasons.append("The worker that had one of its jobs is gone.")
        reasons += [reason for _, reason in neglected]
        if all(group.state == "blocked" for group in backlog):
            reasons.append(
                "Its audits wait for a baseline that nothing is auditing. "
                "Choose another with `auditor baseline`."
            )
    return _joined(reasons)


def last_failures(db: Connection, run_id: int) -> dict[str, str]:
    """By suite, where its last step's audit failed. The `failed` alert tells of this stall."""
    return {
        suite: f"Audit {audit.id} failed, so the last step, {audit.step}, has not been compared. "
        f"Audit that step again, or dismiss the failure with `auditor cancel {audit.id}`."
        for suite, audit in audits.last_of_each_suite(db, run_id).items()
        if audit.state == "failed"
    }


def stalled_runs(db: Connection, settings: Settings) -> set[int]:
    watched = {watch.run_id for watch in watches.live(db) if watch.state == "active"}
    failing = {run for run in set(alerts.runs_firing(db, "failed")) if last_failures(db, run)}
    return failing | {run for run in watched | jobs.open_runs(db) if stall_of(db, run, settings)}


def neglect_of(db: Connection, run_id: int, settings: Settings) -> str | None:
    """Why nothing will take a run's submitted jobs, however briefly they have waited."""
    able, time = _workers_for(db, run_id, settings), now(db)
    ready = [g for g in jobs.backlog(db, run_id) if g.state == "queued" and g.is_submitted]
    return _joined([_neglect(group, able, time, settings) for group in ready])


def lapse_of(watch: Watch, time: datetime, settings: Settings) -> str | None:
    """Why an active watch would miss a new checkpoint."""
    stop = f"If training is over, run `auditor cancel --run {watch.run}`."
    if watch.followed_at and _beats(watch.followed_at, time, settings) > MISSED_HEARTBEATS:
        return (
            f"Nothing has watched {watch.source} since {_when(watch.followed_at)}. "
            f"Start `auditor watch`. {stop}"
        )
    read = watch.read_at or watch.found_at
    if watch.error and watch.polled_at:
        # A bucket or the Hub is polled seldom, and one bad answer from it is no stall.
        pause = 2 * watches.heartbeats_between_polls(watch.source)
        if _beats(read, watch.polled_at, settings) > MISSED_HEARTBEATS + pause:
            return f"The watch has failed since {_when(read)}. {watch.error} {stop}"
    if watch.followed_at and _beats(read, time, settings) > _HEARTBEATS_STUCK:
        return f"No poll of {watch.source} has ended since {_when(read)}. Is its storage hung?"
    return None


def remedy(settings: Settings) -> str:
    """For a queue that no worker takes."""
    if settings.broker_url:
        return "Start `auditor worker`."
    return "Start `auditor watch` with no folder, which does the audits of every run."


def _workers_for(db: Connection, run_id: int, settings: Settings) -> list[Worker]:
    alive = workers.seen_within(db, timedelta(seconds=settings.stale_after))
    return [worker for worker in alive if worker.run_id in (None, run_id)]


def _is_due(group: Backlog, backlog: Sequence[Backlog], time: datetime, settings: Settings) -> bool:
    """Whether a worker should have taken these jobs, or taken them over, by now."""
    if group.queue == jobs.LOCAL or group.state == "blocked":
        return False
    if group.state == "running":
        return _beats(group.oldest, time, settings) > MISSED_HEARTBEATS
    if group.is_open_to_commands and not (settings.broker_url and group.is_submitted):
        return _beats(max(g.newest for g in backlog), time, settings) > _HEARTBEATS_STUCK
    return _beats(group.oldest, time, settings) > 1


def _neglect(
    group: Backlog, able: Sequence[Worker], time: datetime, settings: Settings
) -> str | None:
    queue = f"the {group.queue} queue"
    listening = [worker for worker in able if group.queue in worker.queues]
    if not listening:
        return f"No worker is taking its jobs from {queue}. {remedy(settings)}"
    if not (fit := [worker for worker in listening if not worker.trouble]):
        return f"No worker can take its jobs from {queue}. {listening[0].trouble}"
    since = max(group.oldest, *(worker.active_at for worker in fit))
    if _beats(since, time, settings) > _HEARTBEATS_IDLE:
        return (
            f"Its jobs wait on {queue}, whose workers have done nothing since {_when(since)}. "
            "Check that every process has the same broker, and restart the workers."
        )
    return None


def _joined(reasons: Sequence[str | None]) -> str | None:
    return " ".join(dict.fromkeys(filter(None, reasons))) or None


def _beats(start: datetime, end: datetime, settings: Settings) -> float:
    return (end - start).total_seconds() / settings.heartbeat


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
