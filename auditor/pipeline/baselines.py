"""The audit at which a suite's reference starts. The caller holds the run's lock.

Unless the user chooses, it is the one at the earliest step that can serve, in whatever order audits
are submitted or finish. One that has scores gives way only to another that has them, so the run is
watched meanwhile.
"""

from sqlalchemy import Connection

from auditor.alerts.rules import watched
from auditor.core.series import Series
from auditor.store import audits, jobs, looks, results
from auditor.store.audits import Audit


def review(db: Connection, audit: Audit) -> dict[str, bool]:
    """For an audit that has begun, been planned or scored, stopped, or been resumed.

    Gives the suites whose baseline it was or is, each with whether its audits now have other
    scores to be compared with.
    """
    held, chosen = looks.baselines_of(db, audit.run_id), looks.chosen_suites(db, audit.run_id)
    touched = {}
    for suite in sorted({*held, *audit.suites} - chosen):
        old = held.get(suite)
        if old and old.id == audit.id:
            new = audit if can_serve(db, audit, suite) else _heir(db, audit, suite)
            had_scores = audit.is_scored and audit.state not in audits.OPEN
        elif _comes_first(audit, old) and can_serve(db, audit, suite):
            new, had_scores = audit, bool(old and old.is_scored)
        else:
            continue
        looks.set_baseline(db, audit.run_id, suite, new)
        if new and not new.is_scored:
            jobs.promote(db, new.id)
        touched[suite] = had_scores or bool(new and new.is_scored)
    return touched


def scored(db: Connection, run_id: int, suite: str) -> Audit | None:
    baseline = looks.baselines_of(db, run_id).get(suite)
    return baseline if baseline and baseline.is_scored else None


def awaited(db: Connection, audit: Audit) -> Audit | None:
    """A baseline that must be scored before this audit is first compared.

    Nothing waits for a command, which may be killed with no process left to notice. The audits
    after it are compared with each other, and again once it has its scores.
    """
    if audit.finished_at:
        return None
    for suite, base in looks.baselines_of(db, audit.run_id).items():
        is_earlier = base.id < audit.id or base.step < audit.step
        if suite in audit.suites and is_earlier and base.request and not base.is_scored:
            return base
    return None


def can_serve(db: Connection, audit: Audit, suite: str) -> bool:
    if suite not in audit.suites or audit.state not in (*audits.OPEN, "finished"):
        return False
    if audit.left_behind:
        return False
    if not audit.is_scored:
        return True
    if audit.planned.layouts[suite].kind == "outcome":  # Even a step with no hack is pooled.
        return True
    metrics = {Series.of(m): m for m in results.metrics_of(db, audit.id) if m.suite == suite}
    found = [metrics[series.refitted] for series in watched(audit.planned.alerts, metrics)]
    return not found or any(metric.state == "ok" for metric in found)


def _comes_first(audit: Audit, baseline: Audit | None) -> bool:
    if baseline is None:
        return True
    return audit.step < baseline.step and (audit.is_scored or not baseline.is_scored)


def _heir(db: Connection, audit: Audit, suite: str) -> Audit | None:
    return next((a for a in audits.successors(db, audit) if can_serve(db, a, suite)), None)
