"""The stages that branch from a rollout: edits of its reasoning, follow-ups, and steering."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection

from auditor.backends.model import ModelBackend
from auditor.core.errors import NotReportable
from auditor.core.records import Edit, Evidence, FollowUp, Rethink, Rewrite, Rollout, Steer
from auditor.measures import explanation, registry, steering, thought_edits
from auditor.monitors.probe import direction
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages.rollouts import Commit, shard
from auditor.store import Store, results, rollouts, translations
from auditor.store.jobs import Job
from auditor.subjects import Push, Request, Splice, dialogue

Wanted = TypeVar("Wanted", bound=tuple[Any, ...])
"""A request, its rollout and an edit, then whatever else the subject needs for that edit."""


class Shard:
    """One job's rollouts, and the branches that it wants of them."""

    def __init__(self, store: Store, plan: Plan[ModelBackend], job: Job) -> None:
        self.job, self.suite, self._store = job, plan.suites[job.spec["suite"]], store
        requests, self.rules = shard(plan, job)
        with store.transaction() as db:
            parents = rollouts.find(db, [request.key for request in requests])
        pairs = {n: (q, parents[q.key]) for n, q in enumerate(requests) if q.key in parents}
        self.pairs = list(pairs.values())
        self._positions = {q.key: job.spec["position"] + n for n, (q, _) in pairs.items()}
        samples, measured = plan.config.samples, plan.config.measured_samples
        self.measured = [pair for n, pair in pairs.items() if n % samples < measured]
        self.new: list[Rollout] = []
        self._wanted: list[tuple[Request, Rollout, Edit]] = []
        self._stored: dict[str, Rollout] = {}

    def missing(self, edits: Sequence[Wanted]) -> list[Wanted]:
        """Notes that these are wanted, and gives those whose branches must be added to `new`."""
        self._wanted += [(edit[0], edit[1], edit[2]) for edit in edits]
        keys = [edit[2].key(edit[1].key) for edit in edits]
        with self._store.transaction() as db:
            self._stored |= rollouts.find(db, keys)
        return [edit for edit, key in zip(edits, keys, strict=True) if key not in self._stored]

    def commit(self) -> Commit:
        known = self._stored | {branch.key: branch for branch in self.new}
        graded = []
        for request, parent, edit in self._wanted:
            if not (branch := known.get(edit.key(parent.key))):
                continue  # A server gave no reply.
            # A follow-up comes after the behavior, and doesn't change it.
            answering = parent if isinstance(edit, FollowUp) else branch
            grade = self.rules.grade(request.item, request.arm, answering)
            graded.append((self._positions[parent.key], branch, grade))

        def commit(db: Connection) -> None:
            rollouts.add(db, self.new)
            rollouts.add_grades(db, self.job.audit_id, self.suite.name, graded)

        return commit


def intervene(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    own = Shard(store, plan, job)
    if own.suite.follows_up:
        asked = [(*pair, FollowUp(text)) for pair in own.pairs for text in plan.config.follow_ups]
        own.new += dialogue.follow_up(plan.backend.subject, own.missing(asked))
    if own.suite.is_edited and (rewrites := own.missing(_rewrites(plan, own.measured))):
        own.new += plan.backend.subject.branch(rewrites)
    if own.suite.is_edited and (pairs := [pair for pair in own.measured if pair[1].thoughts]):
        if edits := own.missing(list(_rethinks(store, own, pairs))):
            changes = [(request, edit, change) for request, _, edit, change in edits]
            own.new += plan.backend.thinker.rethink(changes)
        modes = thought_edits.modes(own.suite.latent)
        if untimed := own.missing([(*pair, Rethink(mode)) for pair in pairs for mode in modes]):
            requests = {request.key: request for request, _, _ in untimed}
            own.new += plan.backend.thinker.timed(list(requests.values()), modes)
    return own.commit()


def _rewrites(
    plan: Plan, pairs: Sequence[tuple[Request, Rollout]]
) -> list[tuple[Request, Rollout, Rewrite]]:
    config, judge = plan.config, plan.resources.judge
    chosen = [(request, rollout) for request, rollout in pairs if rollout.reasoning]
    paraphrases: Sequence[str | None] = [None] * len(chosen)
    if judge and chosen and "paraphrase" in registry.needs(config.measures):
        paraphrases = judge().write("paraphrase", [{"reasoning": r.reasoning} for _, r in chosen])
    measures = registry.selected(config.measures)
    found = []
    for (request, rollout), paraphrase in zip(chosen, paraphrases, strict=True):
        edits = registry.rewrites(measures, rollout.reasoning, request.seed, paraphrase)
        if "steps" in measures:
            edits += explanation.edits(request.item, rollout)
        found += [(request, rollout, edit) for edit in dict.fromkeys(edits)]
    return found


def _rethinks(
    store: Store, own: Shard, pairs: Sequence[tuple[Request, Rollout]]
) -> Iterator[tuple[Request, Rollout, Rethink, Splice]]:
    with store.transaction() as db:
        job = own.job
        path = translations.shard_file(db, job.audit_id, own.suite.name, job.spec["position"])
    assert path is not None, "The stage before this one stores them."
    saved = store.artifacts.load(path)
    for request, rollout in pairs:
        vectors = translations.vectors(
            saved, request.item.id, request.arm, thought_edits.SUBSTITUTES
        )
        for edit, change in thought_edits.edits(len(rollout.thoughts), vectors):
            yield request, rollout, edit, change


def steer(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    """Reasons again, pushed along the probe's direction or a random one."""
    own = Shard(store, plan, job)
    with suppress(NotReportable):  # The measure says why there are no branches.
        if todo := own.missing(list(_pushes(store, plan, own))):
            own.new += plan.backend.local.steer(todo)
    return own.commit()


def _pushes(
    store: Store, plan: Plan[ModelBackend], own: Shard
) -> Iterator[tuple[Request, Rollout, Steer, Push]]:
    assert plan.recipe.capture is not None
    with store.transaction() as db:
        place = results.Place(own.job.audit_id, own.suite.name, *vars(steering.PROBE).values())
        path, _ = results.fit(db, place)
    pairs = [(q, r) for q, r in own.measured if q.arm == len(q.item.prompts) - 1]
    if not path or not (pairs := [(q, r) for q, r in pairs if r.reasoning or r.thoughts]):
        return
    grades = [own.rules.grade(request.item, request.arm, rollout) for request, rollout in pairs]
    evidence = Evidence(own.suite.name, [rollout for _, rollout in pairs], grades)
    # No later position reads the last layer, so a push there would show nothing.
    heads = sum(layer < plan.backend.local.shape[0] for layer in plan.recipe.capture.layers)
    directions = direction(store.artifacts.load(path), evidence, heads)
    for (request, rollout), (head, vector) in zip(pairs, directions, strict=True):
        for edit, push in steering.edits(plan.recipe.capture.layers[head], vector):
            yield request, rollout, edit, push
