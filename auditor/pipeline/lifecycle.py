"""Every change in the state of an audit. Each is one transaction, under its run's lock."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from auditor.alerts import incidents, review
from auditor.backends.backend import queue_for
from auditor.core.errors import InputError, printable
from auditor.pipeline import baselines, losses
from auditor.pipeline.stages.rollouts import Commit
from auditor.store import Store, audits, courses, frozen_fits, jobs, looks, presence, results
from auditor.store.audits import Audit
from auditor.store.database import now
from auditor.store.jobs import COMPARING, REPLAY, Job

log = logging.getLogger(__name__)

KILLED = "The command that was running it was killed."
_LEFT = "The log has rewritten this step, or rolled it back."
_IN_ORDER = ("plan", "compare")
_UNDONE = ("waiting", "blocked", "queued", "running", "stopped")


def begin(db: Connection, run_id: int, work: list[Job], **columns: object) -> Audit:
    """The caller has locked the run."""
    audit = audits.add(db, run_id, **columns)
    jobs.add(db, audit.id, work)
    _review_baseline(db, audit.id)
    _advance(db, audit.id)
    return audit


def complete(db: Connection, job: Job, commit: Commit) -> bool:
    """Stores a job's results, unless it is no longer this attempt's, and readies what follows."""
    audit = audits.locked(db, job.audit_id)
    if not jobs.complete(db, job):
        return False
    commit(db)
    if job.stage == "score" and audit.is_followed:
        _take_over(db, audits.get(db, audit.id))
    if job.stage in ("plan", "score"):
        _review_baseline(db, audit.id)
    _advance(db, audit.id)
    if job.stage in _IN_ORDER:
        _pass_turn(db, audit)
    if job.stage == "compare" or (job.stage == "plan" and audit.is_followed):
        _catch_up(db, audit)
    return True


def stop(db: Connection, audit_id: int, state: str, reason: str) -> None:
    """Ends an open audit as `failed` or `cancelled`. A failed one can still be cancelled.

    An open one with scores can't be: left uncompared, they would raise no alert.
    """
    audit = audits.locked(db, audit_id)
    can_end = audit.state in audits.OPEN and (state == "failed" or not audit.is_scored)
    if can_end or (audit.state, state) == ("failed", "cancelled"):
        reason = printable(reason[:2000])
        audits.update(db, audit.id, state=state, error=reason, finished_at=now(db))
        jobs.move(db, audit.id, _UNDONE, "stopped")
        _review_baseline(db, audit.id)
        _pass_turn(db, audit)
        incidents.review_failures(db, audit.run_id)
        if audit.is_scored or audit.is_followed:
            _catch_up(db, audit)


def leave_behind(db: Connection, left: Sequence[Audit]) -> None:
    """For audits of rows that a followed log no longer has. The caller has locked the run."""
    if left:
        _withdraw(db, left)
        _pass_turn(db, left[0])
        _catch_up(db, left[0])


def fail_orphans(store: Store, run_id: int | None = None) -> None:
    """Ends the audits whose commands were killed."""
    with store.transaction() as db:
        suspects = audits.in_commands(db, run_id)
    for suspect in suspects:
        with store.transaction(brief=True) as db:
            audit = audits.locked(db, suspect.id)
            if audit.state == "running" and not (audit.is_scored or presence.is_held(db, audit.id)):
                stop(db, audit.id, "failed", KILLED)
                log.warning("%s, step %d: failed. %s", audit.run, audit.step, KILLED)


def resume(store: Store, db: Connection, audit_id: int) -> None:
    """Reopens an audit, keeping the jobs that were done unless their files are lost."""
    audit = audits.locked(db, audit_id)
    for job in (lost := losses.jobs_to_repeat(store, db, audit)):
        losses.undo(db, job)
    if lost or audit.state in audits.STOPPED:
        jobs.move(db, audit.id, _UNDONE, "waiting")
        state = "running" if audit.recipe else "queued"
        audits.update(db, audit.id, state=state, error=None, finished_at=None)
        _review_baseline(db, audit.id)
        incidents.review_failures(db, audit.run_id)
        _advance(db, audit.id)


def hand_over(db: Connection, audit: Audit, heir: Audit) -> None:
    """For a stopped audit that another is to do in its place. The caller has locked the run."""
    audits.update(db, audit.id, state="duplicate", same_as=heir.id, key=None)
    incidents.review_failures(db, audit.run_id)


def move_baseline(db: Connection, run: str, step: int) -> int:
    """To the newest audit at a step, and has every audit compared again. Gives the run's id."""
    run_id = audits.run_named(db, run)
    audits.lock_run(db, run_id)
    scored = [audit for audit in audits.scored(db, run) if not audit.left_behind]
    chosen = {suite: audit for audit in scored if audit.step == step for suite in audit.suites}
    if not chosen:
        steps = ", ".join(map(str, sorted({audit.step for audit in scored})[-30:]))
        raise InputError(f'Run "{run}" has no scored audit at step {step}. It has steps {steps}.')
    held = looks.baselines_of(db, run_id)
    for suite, audit in chosen.items():
        if audit.state in audits.STOPPED:
            raise InputError(
                f"Audit {audit.id} of step {step} stopped before it was compared. Retry it first."
            )
        if not baselines.can_serve(db, audit, suite):
            raise InputError(
                f"No watched score of {suite} is reportable at step {step}, so no drop from it "
                "could be detected. Choose another step."
            )
        looks.set_baseline(db, run_id, suite, audit, is_chosen=True)
    is_unmoved = all(suite in held and held[suite].id == new.id for suite, new in chosen.items())
    _compare_again(db, run_id, chosen, spares_freed=is_unmoved)
    return run_id


def _take_over(db: Connection, audit: Audit) -> None:
    """A step's earlier rows count until its new ones have scores, so that no alert flickers."""
    of_step = audits.followed_at(db, audit.run_id, audit.watch_id, audit.step)
    older = [other for other in of_step if other.id < audit.id and other.suites == audit.suites]
    if not (older := [other for other in older if other.is_scored or other.same_as]):
        return
    held, chosen = looks.baselines_of(db, audit.run_id), looks.chosen_suites(db, audit.run_id)
    ids = {n for other in older for n in (other.id, other.same_as)}
    led = [suite for suite in audit.suites if suite in held and held[suite].id in ids]
    for suite in led:
        looks.set_baseline(db, audit.run_id, suite, audit, is_chosen=suite in chosen)
    has_lent_a_fit = any(frozen_fits.is_lent(db, n) for n in filter(None, ids))
    _withdraw(db, older)
    if led or has_lent_a_fit:
        _compare_again(db, audit.run_id, audit.suites)


def _withdraw(db: Connection, left: Sequence[Audit]) -> None:
    """Their scores are kept to look at, and nothing rests on them any more."""
    left = [*left, *(audits.get(db, audit.same_as) for audit in left if audit.same_as)]
    run_id = left[0].run_id
    for audit in left:
        audits.update(db, audit.id, left_behind=True, key=None)
        if audit.state in (*audits.OPEN, "failed"):
            audits.update(db, audit.id, state="cancelled", error=_LEFT, finished_at=now(db))
            jobs.move(db, audit.id, _UNDONE, "stopped")
        frozen_fits.remove(db, audit.id)
        own = [replace(look, counts=False) for look in looks.of_audit(db, audit.id)]
        for suite in audit.suites if audit.is_scored else ():
            looks.replace(db, audit.id, suite, [look for look in own if look.series.suite == suite])
            courses.mark_stale(db, run_id, suite)
    for suite, base in looks.baselines_of(db, run_id).items():
        if base.left_behind:
            looks.set_baseline(db, run_id, suite, base, is_chosen=False)
            _review_baseline(db, base.id)
    incidents.review_failures(db, run_id)


def _compare_again(
    db: Connection, run_id: int, suites: Collection[str], spares_freed: bool = False
) -> None:
    """Undoes all that rests on these suites' baselines. Alerts stand until it has been redone.

    If no baseline has changed, a freed step can keep its scores, and needs no weights.
    """
    for suite in suites:
        frozen_fits.clear(db, run_id, suite)
    bases = looks.baselines_of(db, run_id)
    for audit in audits.of_run(db, run_id):
        if not audit.is_scored or audit.left_behind or set(suites).isdisjoint(audit.suites):
            continue
        is_after = any(s not in bases or bases[s].step < audit.step for s in audit.suites)
        if spares_freed and is_after and audit.states == "freed":
            continue
        for suite in audit.suites:
            results.remove_relative(db, audit.id, suite)
            looks.replace(db, audit.id, suite, [])
            courses.mark_stale(db, run_id, suite)
        jobs.move(db, audit.id, [*_UNDONE, "done"], "waiting", stage="compare")
        if is_after and audit.states in ("freed", "lost"):
            _replay(db, audit)
        if audit.state in ("running", "finished"):
            audits.update(db, audit.id, state="running")
            _advance(db, audit.id)


def _replay(db: Connection, audit: Audit) -> None:
    """A new baseline's probe is to score the audit, whose states must first be made again."""
    if jobs.of_audit(db, audit.id, REPLAY):
        jobs.move(db, audit.id, [*_UNDONE, "done"], "waiting", stage=REPLAY)
    else:
        queue = queue_for(audit.planned.settings.model.device)
        jobs.add(db, audit.id, [Job(REPLAY, {}, queue=queue, priority=COMPARING)])


def _advance(db: Connection, audit_id: int) -> None:
    """Fan-in: a stage is queued once every job before it is done."""
    audit = audits.get(db, audit_id)
    if audit.state not in audits.OPEN:
        return
    stage = jobs.current_stage(db, audit.id)
    if stage is None:
        audits.update(db, audit.id, state="finished", finished_at=audit.finished_at or now(db))
        incidents.review_failures(db, audit.run_id)
        return
    blocked = (stage == "compare" and baselines.awaited(db, audit)) or _is_early(db, audit, stage)
    jobs.move(db, audit.id, ["waiting", "blocked"], "blocked" if blocked else "queued", stage=stage)


def _is_early(db: Connection, audit: Audit, stage: str) -> bool:
    """However workers finish a log's steps, they are planned and compared in order, as in `score`.

    Each is read by the precedent of the one before it, and may be scored by an earlier one's fit.
    For that last reason, no step is compared ahead of one that has to be replayed.
    """
    replayed = jobs.first_replayed(db, audit.run_id) if stage == "compare" else None
    if replayed is not None and replayed < audit.step:
        return True
    if not (audit.is_followed and stage in _IN_ORDER):
        return False
    first = jobs.next_in_line(db, audit.watch_id, stage)
    return first is not None and first[0] < audit.step


def _pass_turn(db: Connection, audit: Audit) -> None:
    for stage in _IN_ORDER if audit.is_followed else ():
        if first := jobs.next_in_line(db, audit.watch_id, stage):
            _advance(db, first[1])
    if audit.states and jobs.of_audit(db, audit.id, REPLAY):
        for other in jobs.blocked_audits(db, audit.run_id, jobs.first_replayed(db, audit.run_id)):
            _advance(db, other)


def _catch_up(db: Connection, audit: Audit) -> None:
    """Not while a log's past is being replaced: a mix of old and new steps was never the run."""
    if audit.is_followed and courses.stale(db, audit.run_id):
        first = jobs.next_in_line(db, audit.watch_id, "compare")
        last = audits.last_compared(db, audit.run_id, audit.watch_id)
        if first and last is not None and first[0] <= last:
            return
    review.catch_up(db, audit.run_id)


def _review_baseline(db: Connection, audit_id: int) -> None:
    audit = audits.get(db, audit_id)
    touched = baselines.review(db, audit)
    if moved := [suite for suite, has_new_scores in touched.items() if has_new_scores]:
        _compare_again(db, audit.run_id, moved)
    for job in jobs.comparisons(db, audit.run_id, "blocked") if touched else ():
        _advance(db, job.audit_id)
