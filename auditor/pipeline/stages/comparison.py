"""The stages after scoring: compare with the run's past, then log to experiment trackers."""

import logging
from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection

from auditor.alerts import review, trackers
from auditor.core.errors import AuditorError, Superseded
from auditor.core.records import Metric
from auditor.measures import by_length
from auditor.measures.measure import ESTIMATOR_VERSION
from auditor.measures.properties import LABELLED
from auditor.monitors.registry import MonitorId
from auditor.pipeline import baselines
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages import frozen_scores
from auditor.pipeline.stages.rollouts import Commit
from auditor.store import Store, audits, frozen_fits, results
from auditor.store.jobs import Job
from auditor.store.results import Place

log = logging.getLogger(__name__)

_Keyed = list[tuple[Metric, str]]


def compare(store: Store, plan: Plan, job: Job) -> Commit:
    suite, relative = job.spec["suite"], _Keyed()
    with store.transaction() as db:
        audit = audits.get(db, job.audit_id)
        base = baselines.scored(db, audit.run_id, suite)
        if base and audit.step > base.step:
            sides = (results.keyed_metrics(db, side.id) for side in (base, audit))
            relative += _at_matched_length(suite, *sides)
    layout = plan.suites[suite]
    trained = [m for m in MonitorId.of(layout) if m.can_freeze and layout.kind in LABELLED]
    places = [Place(audit.id, suite, monitor.name, monitor.scope) for monitor in trained]
    found = [frozen_scores.score(store, plan, audit, base, place) for place in places]
    relative += [row for own in found for row in own.metrics]

    def commit(db: Connection) -> None:
        current = baselines.scored(db, audit.run_id, suite)
        if (current and current.id) != (base and base.id):
            raise Superseded
        results.remove_relative(db, audit.id, suite)
        if relative:
            results.add_metrics(db, audit.id, relative, ESTIMATOR_VERSION)
        for place in filter(None, (own.heir for own in found)):
            frozen_fits.add(db, audit.run_id, place)
        review.take_in(db, audit, suite)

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


def _at_matched_length(suite: str, before: _Keyed, now: _Keyed) -> Iterator[tuple[Metric, str]]:
    now = [(m, key) for m, key in now if m.monitor and not m.dims.keys() & {"fit", "length"}]
    keys = {(m.monitor, m.scope): key for m, key in now if m.suite == suite}
    sides = [
        [m for m, key in side if m.suite == suite and keys.get((m.monitor, m.scope)) == key]
        for side in (before, now)
    ]
    for metric in by_length.matched(*sides) if sides[0] else ():
        yield metric, keys[metric.monitor, metric.scope]
