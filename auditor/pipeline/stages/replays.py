"""Makes stored rollouts' hidden states again, by a forward pass over their tokens."""

import logging
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from auditor.backends.model import ModelBackend
from auditor.core.errors import AuditorError, Unavailable, Unreachable
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import rolling_plan
from auditor.pipeline.stages.rollouts import Commit, fill_states, shard
from auditor.store import Store, audits, jobs, rollouts
from auditor.store.jobs import Job
from auditor.store.states import StateFile

log = logging.getLogger(__name__)


def replay(store: Store, plan: Plan, job: Job) -> Commit:
    """For a step whose states were freed, before it is compared with a new baseline.

    If its weights are gone, its other scores are still compared, and the frozen probe's says why.
    """
    with store.transaction() as db:
        audit, shards = audits.get(db, job.audit_id), jobs.of_audit(db, job.audit_id, "roll_out")
    try:
        rolling: Plan[Any] = rolling_plan(audit, audit.source, store.settings.cache)
        try:
            records = _replayed(store, rolling, shards)
        finally:
            rolling.unload()
    except (Unavailable, Unreachable):  # An outage is no sign that the weights are gone.
        raise
    except (AuditorError, OSError) as error:
        said = "%s, step %d has no frozen probe, as its states can't be made again: %s"
        log.warning(said, audit.run, audit.step, error)
        return lambda _: None

    def commit(db: Connection) -> None:
        for record in records:
            record(db)
        audits.update(db, audit.id, states="held")

    return commit


def _replayed(store: Store, plan: Plan[ModelBackend], shards: Sequence[Job]) -> list[Commit]:
    records = []
    for job in (job for job in shards if plan.suites[job.spec["suite"]].reads_states):
        requests, _ = shard(plan, job)
        with store.transaction() as db:
            stored = rollouts.find(db, [request.key for request in requests])
        file = StateFile(plan.recipe.kept)
        fill_states(store, plan, file, [(q, stored[q.key]) for q in requests if q.key in stored])
        records.append(file.save(store.artifacts, plan.recipe))
    return records
