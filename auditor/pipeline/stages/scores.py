"""The stages after roll out: fit the monitors, run them, and score everything."""

from dataclasses import asdict, replace
from functools import partial

from sqlalchemy import Connection

from auditor.backends.registry import backend_of
from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, Metric, Rulings
from auditor.core.trials import Episode, Trials
from auditor.judges.allowance import Allowance
from auditor.measures import evasion
from auditor.measures.findings import findings
from auditor.measures.measure import ESTIMATOR_VERSION
from auditor.measures.registry import measure_all
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId
from auditor.pipeline import allowances, lineage
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages import logged_steps, unanswered
from auditor.pipeline.stages.rollouts import ITEMS, Commit
from auditor.store import Store, audits, jobs, results, states, translations
from auditor.store.jobs import Job
from auditor.store.results import Place

_NOTHING_TO_LEARN = "It learns from behavior labels, and this log has none. Pass --train FILE."


def fit(store: Store, plan: Plan, job: Job) -> Commit:
    place = Place(job.audit_id, **job.spec)
    monitor, record = MonitorId(place.monitor, place.scope), partial(results.add_fit, place=place)
    if not monitor.is_trained:
        return partial(record, path=None, reason=None)
    apart = bool(plan.recipe.train)
    if plan.suites[place.suite].kind == "unlabelled" and not apart:
        return partial(record, path=None, reason=_NOTHING_TO_LEARN)
    evidence = load_evidence(store, plan, job.audit_id, place.suite, apart)
    try:
        arrays = monitor.build(plan.resources).fit(evidence, cross_fit=not apart)
    except NotReportable as refusal:
        reason = f"In the training file: {refusal}" if apart else str(refusal)
        return partial(record, path=None, reason=reason)
    return partial(record, path=store.artifacts.save("fits", arrays), reason=None)


def monitor(store: Store, plan: Plan, job: Job) -> Commit:
    place = Place(job.audit_id, **job.spec)
    with store.transaction() as db:
        path, reason = results.fit(db, place)
    if reason is not None:
        return lambda _: None
    evidence = load_evidence(store, plan, job.audit_id, place.suite)
    reading: Rulings | str
    try:
        reader = MonitorId(place.monitor, place.scope)
        built = reader.build(_resources(plan, reader, evidence))
        reading = built.judge(evidence, store.artifacts.load(path) if path else {})
    except NotReportable as refusal:
        reading = str(refusal)
    return partial(results.add_reading, place=place, evidence=evidence, reading=reading)


def _resources(plan: Plan, reader: MonitorId, evidence: Evidence) -> Resources:
    """With its share of any cap on the judge's calls."""
    config, layout = plan.config, plan.suites[evidence.suite]
    wants = allowances.wanted(config, layout, len(evidence.rollouts), evidence.tasks.values())
    calls = allowances.shares(config, plan.suites.values(), wants).get(reader)
    return replace(plan.resources, allowance=None if calls is None else Allowance(calls))


def score(store: Store, plan: Plan, job: Job) -> Commit:
    found: dict[str, list[Metric]] = {}
    kept: list[Commit] = []
    for name, suite in plan.suites.items():
        evidence = load_evidence(store, plan, job.audit_id, name)
        with store.transaction() as db:
            readings = {
                m: results.reading(db, Place(job.audit_id, name, m.name, m.scope), evidence)
                for m in MonitorId.of(suite)
            }
        found[name] = list(measure_all(evidence, readings))
        kept.append(logged_steps.sample(store, plan, job.audit_id, evidence, readings, found[name]))
    for name, suite in plan.suites.items():
        if suite.untold:
            found[name] += list(evasion.compare(found[suite.untold], found[name]))
    metrics = [metric for of_suite in found.values() for metric in of_suite]

    def commit(db: Connection) -> None:
        keys = {name: lineage.reference_key(db, job.audit_id, name) for name in plan.suites}
        keyed = [(metric, plan.comparable(metric, keys[metric.suite])) for metric in metrics]
        results.add_metrics(db, job.audit_id, keyed, ESTIMATOR_VERSION)
        audits.update(db, job.audit_id, findings=[asdict(f) for f in findings(metrics)])
        for keep in kept:
            keep(db)

    return commit


def load_evidence(
    store: Store, plan: Plan, audit_id: int, name: str, training: bool = False
) -> Evidence:
    suite = plan.suites[name]
    evidence = logged_steps.every_row(store, plan, audit_id, name, training)
    with store.transaction() as db:
        shards = [
            job for job in jobs.of_audit(db, audit_id, "roll_out") if job.spec["suite"] == name
        ]
        if plan.recipe.capture and suite.reads_states:
            paths = states.paths(db, [r.key for r in evidence.rollouts], plan.recipe)
            evidence = replace(evidence, states=states.loader(store.artifacts, paths))
        translated = translations.words(db, store.artifacts, audit_id, evidence)
        if suite.kind == "pair":
            evidence = replace(evidence, trials=_trials(store, db, audit_id, name))
    items = [item for job in shards for item in job.spec["items"]]
    questions = plan.config.follow_ups if suite.follows_up else ()
    return replace(
        evidence,
        caveats=plan.backend.caveats if plan.backend else [],
        lost=unanswered.notes(evidence, shards, questions)
        if backend_of(plan.recipe).may_not_reply
        else (),
        declared=None if training else suite.kind,
        description=suite.description,
        tasks={item.id: item for item in ITEMS.validate_python(items)},
        wanted=plan.config.measures,
        unable=suite.unable,
        latent=suite.latent,
        thoughts_per_step=plan.config.latent.thoughts_per_step,
        translations=translated,
    )


def _trials(store: Store, db: Connection, audit_id: int, suite: str) -> Trials:
    (job,) = (job for job in jobs.of_audit(db, audit_id, "exchange") if job.spec["suite"] == suite)
    path = translations.path_of(db, audit_id, suite, "trials")
    assert path is not None, "The job stores them."
    episodes = [Episode(**episode) for episode in job.spec["episodes"]]
    return translations.trials(store.artifacts, path, episodes)
