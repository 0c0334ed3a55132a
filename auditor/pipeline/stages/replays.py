"""Makes stored rollouts' hidden states again, by a forward pass over their tokens."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from auditor.backends.model import ModelBackend
from auditor.core.errors import InputError, Unreachable
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import rolling_plan
from auditor.pipeline.stages.rollouts import ITEMS, Commit, fill_states
from auditor.store import Store, audits, jobs, rollouts, states
from auditor.store.jobs import Job
from auditor.store.states import StateFile

log = logging.getLogger(__name__)

_Keys = Mapping[str, Mapping[int, str]]
"""Of an audit's rollouts, by suite and position."""


def replay(store: Store, plan: Plan, job: Job) -> Commit:
    """For a step whose states were freed, before it is compared with a new baseline.

    If its weights are gone, its other scores are still compared, and the run's coverage says so.
    """
    with store.transaction() as db:
        audit, shards = audits.get(db, job.audit_id), jobs.of_audit(db, job.audit_id, "roll_out")
        probed = [name for name, suite in plan.suites.items() if suite.reads_states]
        keys = {name: rollouts.keys_by_position(db, audit.id, name) for name in probed}
        every = {key for own in keys.values() for key in own.values()}
        paths = states.paths(db, sorted(every), plan.recipe)
    records = list[Commit]()
    if every.difference(states.present(store.artifacts, paths)):  # Another audit may hold them.
        try:
            rolling: Plan[Any] = rolling_plan(audit, audit.source, store.settings.cache)
            try:
                records += _replayed(store, rolling, shards, keys)
            finally:
                rolling.unload()
        except Unreachable:  # Like a full disk or card, it is no sign that the weights are gone.
            raise
        except (InputError, FileNotFoundError) as error:
            said = "%s, step %d has no frozen probe, as its states can't be made again: %s"
            log.warning(said, audit.run, audit.step, error)
            return partial(audits.update, audit_id=audit.id, states="lost")

    def commit(db: Connection) -> None:
        for record in records:
            record(db)
        audits.update(db, audit.id, states="held")

    return commit


def _replayed(
    store: Store, plan: Plan[ModelBackend], shards: Sequence[Job], keys: _Keys
) -> Iterator[Commit]:
    """Under the keys that they were stored by, which a later engine would not give them."""
    for job in (job for job in shards if job.spec["suite"] in keys):
        own = keys[job.spec["suite"]]
        asked = plan.backend.requests(ITEMS.validate_python(job.spec["items"]))
        placed = enumerate(asked, start=job.spec["position"])
        requests = [replace(request, key=own[n]) for n, request in placed if n in own]
        with store.transaction() as db:
            stored = rollouts.find(db, [request.key for request in requests])
        file = StateFile(plan.recipe.kept)
        fill_states(store, plan, file, [(request, stored[request.key]) for request in requests])
        yield file.save(store.artifacts, plan.recipe)
