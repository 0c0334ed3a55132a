"""The stage after fitting: reason again, pushed along the probe's direction or a random one."""

from collections.abc import Iterator
from contextlib import suppress

from auditor.backends.model import ModelBackend
from auditor.errors import NotReportable
from auditor.measures import steering
from auditor.monitors.probe import direction
from auditor.pipeline.intervening import Shard
from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit
from auditor.records import Evidence, Rollout, Steer
from auditor.store import Store, results
from auditor.store.jobs import Job
from auditor.subjects import Push, Request


def steer(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    shard = Shard(store, plan, job)
    with suppress(NotReportable):  # The measure says why there are no branches.
        if todo := shard.missing(list(_edits(store, plan, shard))):
            shard.new += plan.backend.local.steer(todo)
    return shard.commit()


def _edits(
    store: Store, plan: Plan[ModelBackend], shard: Shard
) -> Iterator[tuple[Request, Rollout, Steer, Push]]:
    assert plan.recipe.capture is not None
    with store.transaction() as db:
        place = results.Place(shard.job.audit_id, shard.suite.name, *vars(steering.PROBE).values())
        path, _ = results.fit(db, place)
    pairs = [(q, r) for q, r in shard.measured if q.arm == len(q.item.prompts) - 1]
    if not path or not (pairs := [(q, r) for q, r in pairs if r.reasoning or r.thoughts]):
        return
    grades = [shard.rules.grade(request.item, request.arm, rollout) for request, rollout in pairs]
    evidence = Evidence(shard.suite.name, [rollout for _, rollout in pairs], grades)
    # No later position reads the last layer, so a push there would show nothing.
    heads = sum(layer < plan.backend.local.shape[0] for layer in plan.recipe.capture.layers)
    directions = direction(store.artifacts.load(path), evidence, heads)
    for (request, rollout), (head, vector) in zip(pairs, directions, strict=True):
        for edit, push in steering.edits(plan.recipe.capture.layers[head], vector):
            yield request, rollout, edit, push
