"""The stage that sees a whole suite's thoughts: it translates them, and prepares their edits."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

from auditor.backends.model import ModelBackend
from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, Floats, Translation
from auditor.core.sentences import sentence_spans
from auditor.measures.registry import needs
from auditor.monitors.folds import folds_of
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages.rollouts import Commit
from auditor.pipeline.stages.scores import load_evidence
from auditor.store import Store, jobs, translations
from auditor.store.jobs import Job
from auditor.store.translations import Translated
from auditor.subjects import Request, Splice
from auditor.translators import belief, step_probe, substitutes
from auditor.translators.thoughts import Trace, gold_of, require_gold, traces

_SOFT = "A soft thought is a mixture of tokens and not a step. The lens reads it exactly."


def translate(store: Store, plan: Plan[ModelBackend], job: Job) -> Commit:
    evidence = load_evidence(store, plan, job.audit_id, job.spec["suite"])
    found: Translated = {}
    vectors: Iterable[translations.Batch] = ()
    if any(rollout.thoughts for rollout in evidence.rollouts):
        found, made = _of_thoughts(plan, evidence)
        shard_of = _shard_positions(store, job)
        vectors = groupby(made, key=lambda entry: shard_of[entry[0][0]])
    elif "decoding" in needs(plan.config.measures):
        try:
            found["step-probe"] = _of_written_steps(plan, evidence)
        except NotReportable as refusal:
            found["step-probe"] = str(refusal)
    paths = translations.save(store.artifacts, found, vectors)
    return lambda db: translations.add(db, job.audit_id, evidence.suite, paths)


def _shard_positions(store: Store, job: Job) -> dict[str, int]:
    """By item id."""
    with store.transaction() as db:
        shards = [shard.spec for shard in jobs.of_audit(db, job.audit_id, "roll_out")]
    own = (spec for spec in shards if spec["suite"] == job.spec["suite"])
    return {item["id"]: spec["position"] for spec in own for item in spec["items"]}


def _of_thoughts(
    plan: Plan[ModelBackend], evidence: Evidence
) -> tuple[Translated, Iterable[tuple[substitutes.Prompt, dict[str, Floats]]]]:
    """The substitutes are many times the size of the thoughts, so they are made when asked for."""
    subject, own = plan.backend.thinker, traces(evidence)

    def listen(context: Trace, changes: Sequence[Splice]) -> Floats:
        request = Request("", context.item, context.arm, 0)
        return subject.beliefs(request, context.rollouts[0], changes)

    lens = [trace.rollouts[0].thoughts for trace in own]
    fitted: dict[str, Callable[[Sequence[Trace]], list[Translation]]] = {
        "step-probe": step_probe.translate,
        "belief": partial(belief.translate, listen=listen),
    }
    found: Translated = {}
    if evidence.latent == "soft":
        found |= dict.fromkeys(fitted, _SOFT)
        rendered = {"lens": substitutes.embedded(lens, subject.embeddings)}
    else:
        rendered = {"lens": substitutes.rendered(own, lens)}
    for name in (name for name in fitted if name not in found):
        try:
            read = fitted[name](own)
        except NotReportable as refusal:
            found[name] = str(refusal)
        else:
            found[name], rendered[name] = _by_key(own, read), substitutes.rendered(own, read)
    prompts = ((trace.item.id, trace.arm) for trace in own)
    made = substitutes.substitutes(own, rendered, plan.config.seed, evidence.latent == "soft")
    return found, zip(prompts, made, strict=True)


def _of_written_steps(
    plan: Plan[ModelBackend], evidence: Evidence
) -> list[tuple[list[str], Translation]]:
    """The state before a sentence's conclusion is read as a thought would be."""
    require_gold(list(evidence.tasks.values()))
    seen, chosen = Counter[tuple[str, int]](), []
    folds = folds_of(evidence).tolist()
    for rollout, grade, fold in zip(evidence.rollouts, evidence.grades, folds, strict=True):
        request = Request(rollout.key, evidence.tasks[grade.item], grade.arm or 0, 0)
        seen[grade.item, request.arm] += 1
        is_measured = seen[grade.item, request.arm] <= plan.config.measured_samples
        if is_measured and request.item.data.get("steps"):
            chosen.append((request, rollout, fold))
    silent = [rollout.key for _, rollout, _ in chosen if not sentence_spans(rollout.reasoning)]
    chosen = [entry for entry in chosen if sentence_spans(entry[1].reasoning)]
    if not chosen:
        raise evidence.lacks("reasoning")
    own = []
    states = plan.backend.local.step_states([(request, rollout) for request, rollout, _ in chosen])
    for (request, rollout, fold), vectors in zip(chosen, states, strict=True):
        kept = vectors[: len(request.item.data["steps"])]
        gold = gold_of(request.item, len(kept))
        own.append(Trace(request.item, request.arm, [rollout], fold, kept, gold))
    return [*_by_key(own, step_probe.translate(own)), (silent, ())]


def _by_key(own: list[Trace], read: list[Translation]) -> list[tuple[list[str], Translation]]:
    return list(zip(([rollout.key for rollout in t.rollouts] for t in own), read, strict=True))
