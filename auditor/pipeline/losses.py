"""The files that an audit's finished jobs wrote, and that are no longer there."""

from sqlalchemy import Connection

from auditor.store import Store, jobs, results, rollouts, states, translations
from auditor.store.audits import Audit
from auditor.store.jobs import Job
from auditor.store.results import Place


def jobs_to_repeat(store: Store, db: Connection, audit: Audit) -> list[Job]:
    """Those that make the lost files again, if the audit still needs them for its scores."""
    if audit.recipe is None or audit.is_scored:
        return []
    files = *states.files(db, audit.id, audit.planned), *translations.files(db, audit.id)
    stages = set[str]()
    if not all(map(store.artifacts.exists, files)):
        stages = {"roll_out", "translate", "exchange"}

    def has_lost_fit(job: Job) -> bool:
        path, _ = results.fit(db, Place(audit.id, **job.spec))
        return path is not None and not store.artifacts.exists(path)

    return [
        job
        for job in jobs.of_audit(db, audit.id)
        if job.state == "done"
        and (job.stage in stages or (job.stage in ("fit", "monitor") and has_lost_fit(job)))
    ]


def undo(db: Connection, job: Job) -> None:
    """Sets a job to be done again, without the rows that it would then write twice."""
    jobs.move(db, job.audit_id, ["done"], "waiting", id=job.id)
    if job.stage == "fit":
        results.remove_fit(db, Place(job.audit_id, **job.spec))
    if job.stage == "exchange":  # The same weights may not play the same way twice.
        rollouts.remove_grades(db, job.audit_id, job.spec["suite"])
