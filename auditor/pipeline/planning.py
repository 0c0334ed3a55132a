"""The stage that turns a submitted checkpoint into an audit's jobs."""

from sqlalchemy import Connection

from auditor.cache import Cache
from auditor.checkpoints import Allowed, find_checkpoint
from auditor.config import AuditConfig
from auditor.backends.model import plan_model
from auditor.backends.pair import pair_files, plan_pair
from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit
from auditor.store import Store, audits, jobs
from auditor.store.audits import Audit
from auditor.store.jobs import Job


def plan_audit(
    source: str,
    config: AuditConfig,
    run: str | None,
    step: int | None,
    cache: Cache,
    allowed: Allowed | None = None,
) -> Plan:
    return (plan_pair if config.pair.agents else plan_model)(
        source, config, run, step, cache, allowed
    )


def fingerprint_of(
    folder: str, config: AuditConfig, cache: Cache, allowed: Allowed | None = None
) -> str:
    """That of an audit of these local weights, without planning it."""
    if config.pair.agents:
        return pair_files(folder, config.pair, cache).fingerprint
    return find_checkpoint(folder, config.model, cache, allowed).fingerprint


def plan_jobs(store: Store, plan: Plan, job: Job) -> Commit:
    work = plan.jobs(store, local=False)

    def commit(db: Connection) -> None:
        twin = audits.find(db, plan.run, plan.step, plan.key)
        if twin and _stands_for(db, twin, audits.get(db, job.audit_id)):
            audits.update(db, job.audit_id, state="duplicate", same_as=twin.id)
            return
        if twin:  # This audit takes its place, and reuses its rollouts.
            audits.update(db, twin.id, key=None)
        audits.update(db, job.audit_id, **planned(plan))
        jobs.add(db, job.audit_id, work)

    return commit


def _stands_for(db: Connection, twin: Audit, audit: Audit) -> bool:
    later = [other for other in audits.at_step(db, twin.run_id, twin.step) if other.id > twin.id]
    if any(other.fingerprint not in (None, twin.fingerprint) for other in later):
        return False
    unplanned = (other for other in later if other.state in audits.OPEN and not other.recipe)
    if any(other.id < audit.id and other.source != audit.source for other in unplanned):
        return False  # It may have other weights, which this audit is to replace.
    # With another signature, its files may be the ones that were just overwritten.
    is_coming = twin.request and twin.state in audits.OPEN and twin.signature == audit.signature
    return twin.state == "finished" or bool(is_coming)


def planned(plan: Plan) -> dict[str, object]:
    """What an audit's row holds once it is planned."""
    identity = {"source": plan.source, "fingerprint": plan.fingerprint, "key": plan.key}
    return identity | {"suites": list(plan.suites), "recipe": plan.recipe(), "state": "running"}
