"""The stage that turns a submitted checkpoint into an audit's jobs."""

from sqlalchemy import Connection

from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit
from auditor.store import Store, audits, jobs
from auditor.store.jobs import Job


def plan_jobs(store: Store, plan: Plan, job: Job) -> Commit:
    work = plan.jobs(store, local=False)

    def commit(db: Connection) -> None:
        twin = audits.find(db, plan.run, plan.step, plan.key)
        if twin and (twin.state == "finished" or (twin.request and twin.state in audits.OPEN)):
            audits.update(db, job.audit_id, state="duplicate", same_as=twin.id)
            return
        if twin:  # No worker will finish it, so this audit takes its place.
            audits.update(db, twin.id, key=None)
        audits.update(db, job.audit_id, **planned(plan))
        jobs.add(db, job.audit_id, work)

    return commit


def planned(plan: Plan) -> dict[str, object]:
    """What an audit's row holds once it is planned."""
    identity = {"source": plan.source, "fingerprint": plan.fingerprint, "key": plan.key}
    return identity | {"suites": list(plan.suites), "recipe": plan.recipe(), "state": "running"}
