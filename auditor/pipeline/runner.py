"""Runs one job, whoever took it, or a whole audit in this process."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from auditor.analysis import changed_phrases
from auditor.backends.backend import Backend
from auditor.core import progress
from auditor.core.errors import AuditorError, Superseded, Terminated, first_line
from auditor.pipeline import lifecycle, planner, rivals
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import stored_plan
from auditor.pipeline.stages import (
    comparison,
    edits,
    exchange,
    logged_steps,
    replays,
    rollouts,
    scores,
    translations,
)
from auditor.store import Store, audits, jobs, retention
from auditor.store.audits import Audit
from auditor.store.jobs import COMPARING, REPLAY, Job
from auditor.store.presence import Presence
from auditor.subjects import bases
from auditor.subjects.placement import queues

log = logging.getLogger(__name__)

_ATTEMPTS = 5
STAGES: dict[str, tuple[str, Callable[[Store, Plan[Any], Job], rollouts.Commit]]] = {
    "plan": ("Planning", planner.plan_jobs),
    "roll_out": ("Rolling out", rollouts.roll_out),
    "translate": ("Translating", translations.translate),
    "intervene": ("Editing reasoning", edits.intervene),
    "exchange": ("Exchanging messages", exchange.exchange),
    "import": ("Importing", logged_steps.import_step),
    "fit": ("Fitting monitors", scores.fit),
    "steer": ("Steering", edits.steer),
    "monitor": ("Running monitors", scores.monitor),
    "score": ("Scoring", scores.score),
    REPLAY: ("Replaying", replays.replay),
    "compare": ("Comparing", comparison.compare),
    "log": ("Logging", comparison.log_metrics),
}
NEEDS_WEIGHTS = ("plan", "roll_out", "translate", "intervene", "steer", "exchange")


def run_job(store: Store, plan: Plan, job: Job, check: Callable[[], None] = lambda: None) -> bool:
    """A job's results and its completion commit together, once, whoever else is running it.

    `check` may raise to discard them. False if they were not needed.
    """
    plan.meters.account = store, job.audit_id
    if plan.backend and not plan.backend.shares_bases:  # It would find the memory taken.
        bases.release()
    for _ in range(_ATTEMPTS):
        with bases.keeping(job.token is not None):  # Only a worker has a next audit.
            commit = STAGES[job.stage][1](store, plan, job)
        check()
        with suppress(Superseded):
            with store.transaction(brief=job.token is not None) as db:
                was_needed = lifecycle.complete(db, job, commit)
            if job.stage in ("import", "score", "compare", "log"):
                logged_steps.release(store)
            if job.stage in ("compare", "log") and plan.recipe.capture:
                _free_states(store, plan, job)
            if job.stage == "compare":
                changed_phrases.prepare(store, job.audit_id)
            return was_needed
    raise AuditorError("Other processes keep changing what this job builds on. Try it again.")


def _free_states(store: Store, plan: Plan, job: Job) -> None:
    """The job is done whatever happens here, and the run's next audit tries again."""
    try:
        with store.transaction() as db:
            audit = audits.get(db, job.audit_id)
        if audit.state == "finished" and (steps := plan.config.probe.keep_steps) != "all":
            retention.free_states(store, audit.run_id, steps)
    except (AuditorError, OSError) as error:
        log.warning("The hidden states of %s could not be freed: %s", plan.run, first_line(error))


@contextmanager
def _older_objects_unscanned() -> Iterator[None]:
    """Each full collection would otherwise go through every object of torch and transformers."""
    if gc.get_freeze_count():  # The caller's own, which unfreezing would undo.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@_older_objects_unscanned()
def execute(
    store: Store, plan: Plan[Backend], compare: bool = True, displaces: int | None = None
) -> int:
    """Does the plan's audit, from wherever an earlier attempt stopped, and returns its id.

    Without `compare`, what follows scoring is left for `catch_up`. `displaces` is the id of a
    rival at its step that is no obstacle.
    """
    return _execute(store, plan, compare, displaces)


def _execute(store: Store, plan: Plan[Backend], compare: bool, displaces: int | None = None) -> int:
    with Presence() as presence:
        try:
            audit = _take_up(store, plan, presence, displaces)
            _run_jobs(store, plan, audit, presence, compare)
        finally:
            plan.unload()
    if compare:
        catch_up(store, audit.run_id)
    return audit.id


def _run_jobs(store: Store, plan: Plan, audit: Audit, presence: Presence, compare: bool) -> None:
    with store.transaction() as db:
        work = [] if audit.state == "finished" else jobs.of_audit(db, audit.id)
    work = [job for job in work if compare or job.priority != COMPARING]
    last_with_weights = [job.stage for job in work if job.stage in NEEDS_WEIGHTS][-1:]
    try:
        for stage, group in groupby(work, key=lambda job: job.stage):
            _run_stage(store, plan, stage, list(group), presence)
            if stage in last_with_weights:  # The probes and a local judge need the room.
                plan.unload()
                gc.collect()
    except (Exception, KeyboardInterrupt) as error:
        # If the database is what failed, the first error is the one to report.
        with suppress(AuditorError), store.transaction() as db:
            if not audit.request:  # Or else it is still the workers' to finish.
                lifecycle.stop(db, audit.id, *_ending(error))
        raise


def _ending(error: BaseException) -> tuple[str, str]:
    """Only Ctrl-C is a person's choice, and so raises no alert."""
    if isinstance(error, Terminated):
        return "failed", lifecycle.KILLED
    if isinstance(error, KeyboardInterrupt):
        return "cancelled", "Interrupted."
    return "failed", first_line(error)


@_older_objects_unscanned()
def execute_all(store: Store, plans: Iterable[Plan[Backend]]) -> list[int]:
    """The steps of one run, in order, and one at a time. They share one judge's budget."""
    finished, spent, newest = list[int](), 0, None
    try:
        for plan in plans:
            if not finished:
                with store.transaction() as db:
                    newest = audits.last_scored_step(db, plan.run)
            plan.meters.earlier = spent
            # Each step that is redone has the whole run judged again, so they wait for each other.
            finished.append(_execute(store, plan, compare=newest is None or plan.step > newest))
            spent = plan.meters.spent or spent
            del plan
    except AuditorError:
        _catch_up_after(store, finished)  # The steps that were scored can still alert.
        raise
    _catch_up_after(store, finished)
    return finished


def _catch_up_after(store: Store, finished: Sequence[int]) -> None:
    if finished:
        with store.transaction() as db:
            run_id = audits.get(db, finished[0]).run_id
        catch_up(store, run_id)


def catch_up(store: Store, run_id: int) -> None:
    """Does the comparisons that waited for a baseline, or that a new baseline calls for."""
    lifecycle.fail_orphans(store, run_id)
    logged_steps.release(store)
    while True:
        with store.transaction() as db:
            # Running ones too: their process may be dead, with no scheduler to notice.
            if not (waiting := jobs.comparisons(db, run_id, "queued", "running")):
                return
            owners = {job.audit_id: audits.get(db, job.audit_id) for job in waiting}
        # By step, since a step's frozen monitor may be the fit of any step before it.
        for job in sorted(waiting, key=lambda job: owners[job.audit_id].step):
            audit = owners[job.audit_id]
            if job.stage == REPLAY and job.queue not in queues():
                said = "Step %d must be replayed on a GPU. Repeat this on one, or start a worker."
                log.warning(said, audit.step)
                return
            try:
                run_job(store, stored_plan(audit, store.settings.cache), _unclaimed(job))
            except AuditorError as error:
                log.warning("Step %d could not be compared: %s", audit.step, error)
                with store.transaction() as db:
                    lifecycle.stop(db, audit.id, "failed", str(error))
            if job.stage == REPLAY:  # Its comparison is now ready, and comes before later steps'.
                break


def _take_up(store: Store, plan: Plan[Backend], presence: Presence, displaces: int | None) -> Audit:
    """The plan's audit, made or reopened, and held in the same transaction."""
    work: list[Job] = []
    while True:
        with store.transaction() as db:
            twin = audits.find(db, plan.run, plan.step, plan.key)
            if twin or work:
                run_id = audits.ensure_run(db, plan.run)
                if audit := _open(store, db, run_id, plan, work, displaces):
                    if not (audit.request or audit.is_scored):
                        presence.take(db, audit.id)
                    return audit
        work = plan.jobs(store, local=True)  # It may load a model, so no lock is held.


def _open(
    store: Store,
    db: Connection,
    run_id: int,
    plan: Plan[Backend],
    work: list[Job],
    displaces: int | None,
) -> Audit | None:
    """None if a new audit is needed, and there are no jobs yet to make it of."""
    rival = None
    if plan.backend.has_model:
        rival = rivals.check(db, run_id, plan.step, plan.backend.source, displaces)
    if twin := audits.find(db, plan.run, plan.step, plan.key):
        # A submitted audit that has stopped isn't resumed, since its weights may be gone.
        has_stopped = twin.request and twin.state in audits.STOPPED
        was_replaced = (
            rival and rival.id > twin.id and rival.fingerprint != plan.backend.fingerprint
        )
        if not (has_stopped or was_replaced):
            lifecycle.resume(store, db, twin.id)
            return twin
    if not work:
        return None
    if twin:
        audits.update(db, twin.id, key=None)
    return lifecycle.begin(db, run_id, work, step=plan.step, **planner.planned(plan))


def _run_stage(store: Store, plan: Plan, stage: str, work: list[Job], presence: Presence) -> None:
    done = sum(job.size for job in work if job.state == "done")
    with progress.bar(STAGES[stage][0], sum(job.size for job in work), done) as advance:
        for job in (job for job in work if job.state != "done"):
            while (state := _state(store, job, presence)) in ("queued", "running"):
                run_job(store, plan, _unclaimed(job))
            if state == "stopped":
                raise AuditorError("Another command stopped the audit. Repeat this one to resume.")
            advance(job.size)


def _state(store: Store, job: Job, presence: Presence) -> str:
    with store.transaction() as db:
        if presence.has_lapsed():
            audit = audits.locked(db, job.audit_id)
            presence.take(db, audit.id)
            if audit.state == "failed":  # This command was taken for dead.
                lifecycle.resume(store, db, audit.id)
        return jobs.state_of(db, job)


def _unclaimed(job: Job) -> Job:
    return replace(job, token=None)
