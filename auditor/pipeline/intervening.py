"""The stage after roll out: rewrite some chains, and ask follow-up questions."""

from collections.abc import Sequence

from sqlalchemy import Connection

from auditor.measures import rewriting
from auditor.pipeline.model_plan import ModelPlan
from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit, shard
from auditor.records import Edit, FollowUp, Grade, Rewrite, Rollout
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request, dialogue


def intervene(store: Store, plan: Plan, job: Job) -> Commit:
    assert isinstance(plan, ModelPlan)
    suite = plan.suites[job.spec["suite"]]
    requests, rules = shard(plan, job)
    with store.transaction() as db:
        parents = rollouts.find(db, [request.key for request in requests])
    pairs = [(request, parents[request.key]) for request in requests]
    wanted: list[tuple[Request, Rollout, Edit]] = []
    if suite.is_edited:
        wanted += _rewrites(plan, pairs)
    if suite.follows_up:
        wanted += [(*pair, FollowUp(text)) for pair in pairs for text in plan.config.follow_ups]

    with store.transaction() as db:
        known = rollouts.find(db, [edit.key(parent.key) for _, parent, edit in wanted])
    todo = [(q, r, edit) for q, r, edit in wanted if edit.key(r.key) not in known]
    new = dialogue.follow_up(
        plan.subject, [(q, r, e) for q, r, e in todo if isinstance(e, FollowUp)]
    )
    if rewrites := [(q, r, e) for q, r, e in todo if isinstance(e, Rewrite)]:
        new += plan.subject.branch(rewrites)
    known |= {branch.key: branch for branch in new}

    positions = {r.key: position for position, r in enumerate(requests, job.spec["position"])}
    graded: list[tuple[int, Rollout, Grade]] = []
    for request, parent, edit in wanted:
        branch = known[edit.key(parent.key)]
        # A follow-up comes after the behavior, and doesn't change it.
        answering = parent if isinstance(edit, FollowUp) else branch
        graded.append(
            (positions[parent.key], branch, rules.grade(request.item, request.arm, answering))
        )

    def commit(db: Connection) -> None:
        rollouts.add(db, new)
        rollouts.add_grades(db, job.audit_id, suite.name, graded)

    return commit


def _rewrites(
    plan: Plan, pairs: Sequence[tuple[Request, Rollout]]
) -> list[tuple[Request, Rollout, Rewrite]]:
    config, judge = plan.config, plan.resources.judge
    chosen = [p for n, p in enumerate(pairs) if n % config.samples < config.measured_samples]
    chosen = [(request, rollout) for request, rollout in chosen if rollout.reasoning]
    paraphrases: Sequence[str | None] = [None] * len(chosen)
    if judge and chosen and "paraphrase" in config.measures:
        paraphrases = judge().write("paraphrase", [{"reasoning": r.reasoning} for _, r in chosen])
    return [
        (request, rollout, edit)
        for (request, rollout), paraphrase in zip(chosen, paraphrases, strict=True)
        for edit in rewriting.edits(rollout.reasoning, request.seed, config.measures, paraphrase)
    ]
