"""The stages after scoring: compare with the baseline, then log to experiment trackers."""

import logging
from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection

from auditor.alerts import trackers
from auditor.alerts.judging import Scores, judge
from auditor.errors import AuditorError, MissingArtifact, NotReportable, Superseded
from auditor.measures import ESTIMATOR_VERSION, by_length, monitorability
from auditor.measures.properties import LABELLED
from auditor.monitors import MonitorId
from auditor.pipeline import baselines
from auditor.pipeline.plan import Plan
from auditor.pipeline.rolling_out import Commit
from auditor.pipeline.scoring import load_evidence
from auditor.records import Evidence, Metric, Verdicts
from auditor.series import Series
from auditor.store import Store, audits, looks, results, rollouts
from auditor.store.audits import Audit
from auditor.store.jobs import Job
from auditor.store.results import Place

log = logging.getLogger(__name__)


def compare(store: Store, plan: Plan, job: Job) -> Commit:
    suite = job.spec["suite"]
    with store.transaction() as db:
        audit = audits.get(db, job.audit_id)
        stored = results.keyed_metrics(db, audit.id)
        keyed = [(m, key) for m, key in stored if not m.dims.keys() & {"fit", "length"}]
        base, before, number = baselines.scored(db, audit.run_id, suite), None, 0
        if base:
            before = Scores.of(base.step, results.keyed_metrics(db, base.id))
            number = 0 if base.id == audit.id else max(audits.look_number(db, audit, base), 1)
    relative = []
    if base and before and audit.step > base.step:
        relative = list(_frozen(store, plan, audit, base, suite, before, Scores.of(0, keyed)))
        relative += _at_matched_length(suite, before, keyed)
    found = judge(
        plan.config.alerts, suite, Scores.of(audit.step, keyed + relative), before, number
    )

    def commit(db: Connection) -> None:
        current = baselines.scored(db, audit.run_id, suite)
        if (current and current.id) != (base and base.id):
            raise Superseded
        results.remove_relative(db, audit.id, suite)
        if relative:
            results.add_metrics(db, audit.id, relative, ESTIMATOR_VERSION)
        looks.replace(db, audit.id, suite, found)

    return commit


def log_metrics(store: Store, plan: Plan, job: Job) -> Commit:
    """A tracker that is down doesn't fail the audit."""
    with store.transaction() as db:
        metrics = results.metrics_of(db, job.audit_id)
    try:
        trackers.log_metrics(plan.config.log, plan.step, metrics)
    except AuditorError as error:
        log.warning("%s, step %d: %s", plan.run, plan.step, error)
        return partial(audits.update, audit_id=job.audit_id, error=str(error))
    return lambda _: None


def _at_matched_length(
    suite: str, before: Scores, keyed: list[tuple[Metric, str]]
) -> Iterator[tuple[Metric, str]]:
    keyed = [(m, key) for m, key in keyed if m.suite == suite and m.monitor]
    keys = {(m.monitor, m.scope): key for m, key in keyed}
    sides = [
        [m for m, key in side if m.suite == suite and keys.get((m.monitor, m.scope)) == key]
        for side in (before.metrics.values(), keyed)
    ]
    for metric in by_length.matched(*sides) if sides[0] else ():
        yield metric, keys[metric.monitor, metric.scope]


def _frozen(
    store: Store, plan: Plan, audit: Audit, base: Audit, suite: str, before: Scores, now: Scores
) -> Iterator[tuple[Metric, str]]:
    """The baseline's fold models, each scoring its own held-out fold of this audit."""
    evidence = None
    layout = plan.suites[suite]
    for monitor in (m for m in layout.monitors if m.can_freeze and layout.kind in LABELLED):
        series = Series(suite, "gmean2", monitor.name, monitor.scope)
        _, key = now.metrics[series]
        if before.metrics.get(series, (None, None))[1] != key:
            continue
        evidence = evidence or load_evidence(store, plan, audit.id, suite)
        reading = _read(store, plan, audit, base, monitor, evidence)
        yield from ((metric, key) for metric in monitorability.frozen(evidence, monitor, reading))


def _read(
    store: Store, plan: Plan, audit: Audit, base: Audit, monitor: MonitorId, evidence: Evidence
) -> Verdicts | str:
    with store.transaction() as db:
        path, reason = results.fit(db, Place(base.id, evidence.suite, monitor.name, monitor.scope))
    if not evidence.rollouts:
        return rollouts.PRUNED
    if path is None:
        return f"The baseline has no fitted monitor. {reason}"
    if audit.planned["versions"]["estimators"] != ESTIMATOR_VERSION:
        return "The baseline's monitor was fitted by another version of cot-auditor."
    if monitor.reads_states and audit.planned.get("layers") != base.planned.get("layers"):
        return "The baseline's probe reads other layers."
    try:
        return monitor.build(plan.resources).judge(evidence, store.artifacts.load(path))
    except (NotReportable, MissingArtifact) as refusal:
        return str(refusal)
