"""The first stage: make the rollouts, states and branches that aren't stored, and grade them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import TypeAdapter
from sqlalchemy import Connection

from auditor.backends.model import ModelBackend
from auditor.core.keys import content_key
from auditor.core.records import Item, States
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages import unanswered
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request, dialogue
from auditor.suites import Rules, rules_of

Commit = Callable[[Connection], None]
"""Writes a job's results, in the transaction that marks it done."""

ITEMS = TypeAdapter(list[Item])


def roll_out(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    subject, suite = plan.backend.subject, plan.suites[job.spec["suite"]]
    requests, rules = shard(plan, job)
    capture = plan.recipe.capture if suite.reads_states else None
    keys, cuts = [request.key for request in requests], plan.backend.cuts if suite.is_edited else []
    with store.transaction() as db:
        stored = rollouts.find(db, keys + [cut.key(key) for key in keys for cut in cuts])
        paths = rollouts.state_paths(db, keys, capture) if capture else {}

    new = []
    states: dict[str, States] = {}
    if missing := [request for request in requests if request.key not in stored]:
        if rules.act:
            new += dialogue.play(subject, missing, rules.act)
        for sampled in () if rules.act else subject.roll_out(missing, capture, cuts):
            new += [sampled.rollout, *sampled.branches]
            if sampled.states:
                states[sampled.rollout.key] = sampled.states
    old = [(request, stored[request.key]) for request in requests if request.key in stored]
    if uncut := [(q, r, cut) for q, r in old for cut in cuts if cut.key(r.key) not in stored]:
        new += subject.branch(uncut)
    kept = {key for key, path in paths.items() if store.artifacts.exists(path)}
    if capture and (bare := [(q, rollout) for q, rollout in old if rollout.key not in kept]):
        states |= zip((r.key for _, r in bare), subject.replay(bare, capture), strict=True)
    path = store.artifacts.save_states(states) if states else None

    known = stored | {rollout.key: rollout for rollout in new}
    unanswered.check(job, kept=sum(key in known for key in keys))
    graded = [
        (position, known[key], rules.grade(request.item, request.arm, known[key]))
        for position, request in enumerate(requests, start=job.spec["position"])
        # One that a server gave no reply to isn't stored, so that a later audit asks again.
        if request.key in known
        for key in (request.key, *(cut.key(request.key) for cut in cuts))
    ]

    def commit(db: Connection) -> None:
        rollouts.add(db, new)
        if capture and path:
            rollouts.add_states(db, list(states), capture, path)
        rollouts.add_grades(db, job.audit_id, suite.name, graded)

    return commit


def shard(plan: Plan[ModelBackend], job: Job) -> tuple[Sequence[Request], Rules]:
    """A job's requests, and its suite's rules."""
    name = job.spec["suite"]
    rules = rules_of(plan.config.suites[list(plan.suites).index(name)])
    requests = plan.backend.requests(ITEMS.validate_python(job.spec["items"]))
    if rules.act:  # What the tools answer is part of a rollout, so their version is in its key.
        requests = [replace(r, key=content_key(r.key, plan.suites[name].key)) for r in requests]
    return requests, rules
