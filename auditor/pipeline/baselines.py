"""The audit at which a suite's reference starts. The caller holds the run's lock.

Unless the user chooses, it is the first one submitted. If that one can't serve, the next submitted
takes over, so the order in which audits finish never matters.
"""

from itertools import chain

from sqlalchemy import Connection

from auditor.alerts.rules import watched
from auditor.pipeline.stored_plan import config_of
from auditor.series import Series
from auditor.store import audits, jobs, looks, results
from auditor.store.audits import Audit


def offer(db: Connection, audit: Audit) -> None:
    """Makes it the baseline of those of its suites that have none."""
    taken = looks.baselines_of(db, audit.run_id)
    for suite in audit.suites:
        if suite not in taken and can_serve(db, audit, suite):
            looks.set_baseline(db, audit.run_id, suite, audit)


def review(db: Connection, audit: Audit) -> bool:
    """For an audit that has been scored or has ended. True if it was a baseline until now."""
    held = [s for s, base in looks.baselines_of(db, audit.run_id).items() if base.id == audit.id]
    for suite in held:
        if can_serve(db, audit, suite):
            continue
        twin = [audits.get(db, audit.same_as)] if audit.same_as else []
        heirs = chain(twin, audits.submitted_after(db, audit))
        heir = next((other for other in heirs if can_serve(db, other, suite)), None)
        looks.set_baseline(db, audit.run_id, suite, heir)
        if heir:
            jobs.promote(db, heir.id)
    return bool(held)


def scored(db: Connection, run_id: int, suite: str) -> Audit | None:
    baseline = looks.baselines_of(db, run_id).get(suite)
    return baseline if baseline and baseline.is_scored else None


def awaited(db: Connection, audit: Audit) -> Audit | None:
    """A baseline that must be scored before this audit can be compared."""
    for suite, base in looks.baselines_of(db, audit.run_id).items():
        is_earlier = base.id < audit.id or base.step < audit.step
        if suite in audit.suites and is_earlier and not base.is_scored:
            return base
    return None


def can_serve(db: Connection, audit: Audit, suite: str) -> bool:
    if suite not in audit.suites:
        return False
    if not audit.is_scored:
        return audit.state in audits.OPEN
    if audit.layout(suite)["kind"] == "outcome":  # Even a step with no hack is pooled.
        return True
    metrics = {Series.of(m): m for m in results.metrics_of(db, audit.id) if m.suite == suite}
    found = [metrics[series.refitted] for series in watched(config_of(audit).alerts, metrics)]
    return not found or any(metric.state == "ok" for metric in found)
