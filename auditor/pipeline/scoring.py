"""The stages after roll out: fit the monitors, run them, and score everything."""

from dataclasses import asdict, replace
from functools import partial

from sqlalchemy import Connection

from auditor.errors import NotReportable
from auditor.measures import ESTIMATOR_VERSION, measure_all
from auditor.measures.findings import findings
from auditor.monitors import MonitorId
from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit
from auditor.records import Evidence, Metric, Verdicts
from auditor.store import Store, audits, results, rollouts
from auditor.store.jobs import Job
from auditor.store.results import Place


def fit(store: Store, plan: Plan, job: Job) -> Commit:
    place = Place(job.audit_id, **job.spec)
    evidence = load_evidence(store, plan, place, training=plan.has_training_set)
    monitor = MonitorId(place.monitor, place.scope).build(plan.resources)
    try:
        arrays = monitor.fit(evidence, cross_fit=not plan.has_training_set)
    except NotReportable as refusal:
        reason = f"In the training file: {refusal}" if plan.has_training_set else str(refusal)
        return partial(results.add_fit, place=place, path=None, reason=reason)
    path = store.artifacts.save("fits", arrays) if arrays else None
    return partial(results.add_fit, place=place, path=path, reason=None)


def monitor(store: Store, plan: Plan, job: Job) -> Commit:
    place = Place(job.audit_id, **job.spec)
    with store.transaction() as db:
        path, reason = results.fit(db, place)
    if reason is not None:
        return lambda _: None
    evidence = load_evidence(store, plan, place)
    built = MonitorId(place.monitor, place.scope).build(plan.resources)
    reading: Verdicts | str
    try:
        reading = built.judge(evidence, store.artifacts.load(path) if path else {})
    except NotReportable as refusal:
        reading = str(refusal)
    return partial(results.add_reading, place=place, evidence=evidence, reading=reading)


def score(store: Store, plan: Plan, job: Job) -> Commit:
    metrics: list[Metric] = []
    for suite in plan.suites:
        with store.transaction() as db:
            evidence = rollouts.evidence(db, job.audit_id, suite)
            readings = {
                m: results.reading(db, Place(job.audit_id, suite, m.name, m.scope), evidence)
                for m in plan.monitors
            }
        metrics += measure_all(replace(evidence, caveats=plan.caveats), readings)

    def commit(db: Connection) -> None:
        keyed = [(metric, plan.comparable(metric)) for metric in metrics]
        results.add_metrics(db, job.audit_id, keyed, ESTIMATOR_VERSION)
        audits.update(db, job.audit_id, findings=[asdict(f) for f in findings(metrics)])

    return commit


def load_evidence(store: Store, plan: Plan, place: Place, training: bool = False) -> Evidence:
    with store.transaction() as db:
        evidence = rollouts.evidence(db, place.audit_id, place.suite, training)
        if plan.capture is None:
            return evidence
        paths = rollouts.state_paths(db, [r.key for r in evidence.rollouts], plan.capture)
    return replace(evidence, states=lambda key: store.artifacts.load_states(paths[key], key))
