"""Every change in the state of an audit. Each is one transaction, under its run's lock."""

from sqlalchemy import Connection

from auditor.alerts import raising, review
from auditor.errors import InputError, printable
from auditor.pipeline import baselines
from auditor.pipeline.rolling_out import Commit
from auditor.pipeline.stored_plan import capture_of
from auditor.store import (
    Store,
    audits,
    courses,
    frozen_fits,
    jobs,
    looks,
    results,
    rollouts,
    translations,
)
from auditor.store.audits import Audit
from auditor.store.database import now
from auditor.store.jobs import Job

_UNDONE = ("waiting", "blocked", "queued", "running", "stopped")


def begin(db: Connection, run_id: int, work: list[Job], **columns: object) -> Audit:
    """The caller has locked the run."""
    audit = audits.add(db, run_id, **columns)
    jobs.add(db, audit.id, work)
    baselines.offer(db, audit)
    _advance(db, audit.id)
    return audit


def complete(db: Connection, job: Job, commit: Commit) -> bool:
    """Stores a job's results, unless it is no longer this attempt's, and readies what follows."""
    run_id = audits.locked(db, job.audit_id).run_id
    if not jobs.complete(db, job):
        return False
    commit(db)
    if job.stage in ("plan", "score"):
        _review_baseline(db, job.audit_id)
    _advance(db, job.audit_id)
    if job.stage == "compare":
        review.catch_up(db, run_id)
    return True


def stop(db: Connection, audit_id: int, state: str, reason: str) -> None:
    """Ends an open audit as `failed` or `cancelled`. A failed one can still be cancelled."""
    audit = audits.locked(db, audit_id)
    if audit.state in audits.OPEN or (audit.state, state) == ("failed", "cancelled"):
        reason = printable(reason[:2000])
        audits.update(db, audit.id, state=state, error=reason, finished_at=now(db))
        jobs.move(db, audit.id, _UNDONE, "stopped")
        _review_baseline(db, audit.id)
        raising.review_failures(db, audit.run_id)
        if audit.is_scored:
            review.catch_up(db, audit.run_id)


def resume(store: Store, db: Connection, audit_id: int) -> None:
    """Reopens an audit, keeping the jobs that were done."""
    audit = audits.locked(db, audit_id)
    evicted = lost_states(store, db, audit)
    if evicted:
        for stage in ("roll_out", "translate"):  # Which make them again.
            jobs.move(db, audit.id, ["done"], "waiting", stage=stage)
    if evicted or audit.state in ("failed", "cancelled"):
        jobs.move(db, audit.id, _UNDONE, "waiting")
        state = "running" if audit.recipe else "queued"
        audits.update(db, audit.id, state=state, error=None, finished_at=None)
        baselines.offer(db, audits.get(db, audit.id))
        _advance(db, audit.id)


def lost_states(store: Store, db: Connection, audit: Audit) -> bool:
    if audit.recipe is None or audit.is_scored:
        return False
    files = rollouts.state_files(db, audit.id, capture_of(audit.recipe))
    edits = translations.vector_files(db, audit.id)
    return not all(map(store.artifacts.exists, [*files, *edits]))


def move_baseline(db: Connection, run: str, step: int) -> int:
    """To the newest audit at a step, and has every audit compared again. Gives the run's id."""
    run_id = audits.run_named(db, run)
    audits.lock_run(db, run_id)
    scored = audits.scored(db, run)
    chosen = {suite: audit for audit in scored if audit.step == step for suite in audit.suites}
    if not chosen:
        steps = ", ".join(map(str, sorted({audit.step for audit in scored})[-30:]))
        raise InputError(f'Run "{run}" has no scored audit at step {step}. It has steps {steps}.')
    for suite, audit in chosen.items():
        if not baselines.can_serve(db, audit, suite):
            raise InputError(
                f"No watched score of {suite} is reportable at step {step}, so no drop from it "
                "could be detected. Choose another step."
            )
        looks.set_baseline(db, run_id, suite, audit)
        frozen_fits.clear(db, run_id, suite)
    for audit in scored:
        if not chosen.keys() & set(audit.suites):
            continue
        for suite in audit.suites:
            results.remove_relative(db, audit.id, suite)
            looks.replace(db, audit.id, suite, [])
            courses.mark_stale(db, run_id, suite)
        jobs.move(db, audit.id, [*_UNDONE, "done"], "waiting", stage="compare")
        if audit.state in ("running", "finished"):
            audits.update(db, audit.id, state="running")
            _advance(db, audit.id)
    return run_id


def _advance(db: Connection, audit_id: int) -> None:
    """Fan-in: a stage is queued once every job before it is done."""
    audit = audits.get(db, audit_id)
    if audit.state not in audits.OPEN:
        return
    stage = jobs.current_stage(db, audit.id)
    if stage is None:
        audits.update(db, audit.id, state="finished", finished_at=audit.finished_at or now(db))
        raising.review_failures(db, audit.run_id)
        return
    blocked = stage == "compare" and baselines.awaited(db, audit)
    jobs.move(db, audit.id, ["waiting", "blocked"], "blocked" if blocked else "queued", stage=stage)


def _review_baseline(db: Connection, audit_id: int) -> None:
    audit = audits.get(db, audit_id)
    if baselines.review(db, audit):
        for job in jobs.comparisons(db, audit.run_id, "blocked"):
            _advance(db, job.audit_id)
