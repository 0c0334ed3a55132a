"""The first stage: make the rollouts, states and branches that aren't stored, and grade them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import TypeAdapter
from sqlalchemy import Connection

from auditor.backends.model import ModelBackend
from auditor.core.keys import content_key
from auditor.core.records import Item, Rollout, States
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages import unanswered
from auditor.store import Store, rollouts, states
from auditor.store.jobs import Job
from auditor.store.states import StateFile
from auditor.subjects import Request, dialogue
from auditor.suites import Rules, rules_of

Commit = Callable[[Connection], None]
"""Writes a job's results, in the transaction that marks it done."""

ITEMS = TypeAdapter(list[Item])
_REPLAYED_AT_ONCE = 256
"""Their states come back whole, in float32."""


def roll_out(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    subject, suite = plan.backend.subject, plan.suites[job.spec["suite"]]
    requests, rules = shard(plan, job)
    capture = plan.recipe.capture if suite.reads_states else None
    keys, cuts = [request.key for request in requests], plan.backend.cuts if suite.is_edited else []
    with store.transaction() as db:
        stored = rollouts.find(db, keys + [cut.key(key) for key in keys for cut in cuts])

    new, file = list[Rollout](), StateFile(plan.recipe.kept)
    if missing := [request for request in requests if request.key not in stored]:
        asked = dict(zip(keys, requests, strict=True))
        if rules.act:
            new += dialogue.play(subject, missing, rules.act)
        for sampled in () if rules.act else subject.roll_out(missing, capture, cuts):
            new += [sampled.rollout, *sampled.branches]
            if sampled.states:
                _add(file, asked[sampled.rollout.key], sampled.states)
    old = [(request, stored[request.key]) for request in requests if request.key in stored]
    if uncut := [(q, r, cut) for q, r in old for cut in cuts if cut.key(r.key) not in stored]:
        new += subject.branch(uncut)
    if capture:
        fill_states(store, plan, file, old)
    record_states = file.save(store.artifacts, plan.recipe)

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
        record_states(db)
        rollouts.add_grades(db, job.audit_id, suite.name, graded)

    return commit


def fill_states(
    store: Store, plan: Plan[ModelBackend], file: StateFile, old: Sequence[tuple[Request, Rollout]]
) -> None:
    """Replays the stored rollouts whose states were never kept in this form, or were freed."""
    assert plan.recipe.capture is not None
    with store.transaction() as db:
        paths = states.paths(db, [rollout.key for _, rollout in old], plan.recipe)
    kept = states.present(store.artifacts, paths)
    bare = [(request, rollout) for request, rollout in old if rollout.key not in kept]
    for start in range(0, len(bare), _REPLAYED_AT_ONCE):
        pairs = bare[start : start + _REPLAYED_AT_ONCE]
        replayed = plan.backend.subject.replay(pairs, plan.recipe.capture)
        for (request, _), own in zip(pairs, replayed, strict=True):
            _add(file, request, own)


def _add(file: StateFile, request: Request, own: States) -> None:
    file.add(request.key, (request.item.id, request.arm), own)


def shard(plan: Plan[ModelBackend], job: Job) -> tuple[Sequence[Request], Rules]:
    """A job's requests, and its suite's rules."""
    name = job.spec["suite"]
    rules = rules_of(plan.config.suites[list(plan.suites).index(name)])
    requests = plan.backend.requests(ITEMS.validate_python(job.spec["items"]))
    if rules.act:  # What the tools answer is part of a rollout, so their version is in its key.
        requests = [replace(r, key=content_key(r.key, plan.suites[name].key)) for r in requests]
    return requests, rules
