"""Runs an audit's jobs in this process, from wherever an earlier attempt stopped."""

from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from auditor import progress
from auditor.errors import AuditorError, first_line
from auditor.pipeline import rolling_out, scoring
from auditor.pipeline.plan import Plan
from auditor.store import Store, audits, rollouts
from auditor.store.audits import Job

_ATTEMPTS = 5
STAGES: dict[str, tuple[str, Callable[[Store, Plan, Job], rolling_out.Commit]]] = {
    "roll_out": ("Rolling out", rolling_out.roll_out),
    "import": ("Importing", rolling_out.import_rollouts),
    "fit": ("Fitting monitors", scoring.fit),
    "monitor": ("Running monitors", scoring.monitor),
    "score": ("Scoring", scoring.score),
}


def execute(store: Store, plan: Plan) -> int:
    """Finishes the plan's audit, and returns its id."""
    with store.transaction() as db:
        audit = audits.find(db, plan.run, plan.step, plan.key)
    if audit and audit.state == "finished":
        return audit.id
    audit_id = audit.id if audit else _create(store, plan)
    with store.transaction() as db:
        if not all(map(store.artifacts.exists, rollouts.state_files(db, audit_id, plan.capture))):
            audits.requeue(db, audit_id, "roll_out")  # Which replays the evicted states.
        jobs = audits.jobs_of(db, audit_id)
    try:
        for stage, group in groupby(jobs, key=lambda job: job.stage):
            _run_stage(store, plan, stage, list(group))
    except Exception as error:
        # If the database is what failed, the first error is the one to report.
        with suppress(AuditorError), store.transaction() as db:
            audits.fail(db, audit_id, first_line(error))
        raise
    return audit_id


def run_job(store: Store, plan: Plan, job: Job) -> None:
    """A job's results and its completion commit together, once, whoever else is running it."""
    for _ in range(_ATTEMPTS):
        with store.transaction() as db:
            if audits.is_done(db, job):
                return
        commit = STAGES[job.stage][1](store, plan, job)
        with suppress(rollouts.Superseded), store.transaction() as db:
            if audits.complete(db, job):
                commit(db)
            return
    raise AuditorError("Other processes keep storing this job's rollouts. Repeat the command.")


def _create(store: Store, plan: Plan) -> int:
    places = [
        {"suite": suite, "monitor": monitor.name, "scope": monitor.scope}
        for suite in plan.suites
        for monitor in plan.monitors
    ]
    jobs = plan.prepare(store)
    jobs += [Job(stage, place) for stage in ("fit", "monitor") for place in places]
    jobs.append(Job("score", {}))
    checkpoint, recipe = (plan.source, plan.fingerprint), plan.recipe()
    with store.transaction() as db:
        return audits.create(db, plan.run, plan.step, checkpoint, plan.key, recipe, jobs)


def _run_stage(store: Store, plan: Plan, stage: str, jobs: list[Job]) -> None:
    done = sum(job.size for job in jobs if job.state == "done")
    with progress.bar(STAGES[stage][0], sum(job.size for job in jobs), done) as advance:
        for job in jobs:
            if job.state != "done":
                run_job(store, plan, job)
                advance(job.size)
