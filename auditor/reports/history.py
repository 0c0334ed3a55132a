"""A run's scores over training, with its baselines, gaps and alerts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.alerts.wording import Alert, describe
from auditor.monitors import CONTROLS
from auditor.records import FROZEN, Dims, Metric
from auditor.series import Look, Place, Series, Shift, Verdict, abandoned
from auditor.store import alerts, audits, looks, results, watches
from auditor.store.audits import Audit
from auditor.store.watches import Gap

_ALWAYS = {"gmean2", "auroc", "behavior_rate", "accuracy", "eligible_fraction", "flag_rate"}


@dataclass(frozen=True)
class Point:
    step: int
    audit: int
    value: float | None
    low: float | None
    high: float | None
    state: str
    reason: str | None
    current: bool
    """False if its settings are not the baseline's, or its step was redone or rolled back."""
    verdict: Verdict | None
    untested: str | None
    change: Shift | None
    detectable: float | None


@dataclass(frozen=True)
class Curve:
    suite: str
    metric: str
    monitor: str | None
    scope: str | None
    dims: Dims
    watched: bool
    points: list[Point]

    @property
    def series(self) -> Series:
        return Series(self.suite, self.metric, self.monitor, self.scope, self.dims)


@dataclass(frozen=True)
class History:
    run: str
    baselines: dict[str, Place]
    series: list[Curve]
    gaps: list[Gap]
    alerts: list[Alert]


def load_history(db: Connection, run: str, public_url: str) -> History:
    run_id = audits.run_named(db, run)
    bases = {
        suite: Place(found.step, found.id, found.source)
        for suite, found in looks.baselines_of(db, run_id).items()
    }
    tested = {(audit_id, look.series): look for audit_id, look in looks.of_run(db, run_id)}
    watched = {series for _, series in tested}
    rows: dict[Series, list[results.Measured]] = defaultdict(list)
    for row in results.metrics_of_run(db, run_id, _ALWAYS | {series.metric for series in watched}):
        if _is_shown(row.metric):
            rows[Series.of(row.metric)].append(row)

    left = left_behind(audits.of_run(db, run_id))
    curves = []
    for series, found in rows.items():
        base = bases.get(series.suite)
        anchor = [row for row in rows[series.refitted] if base and row.audit_id == base.audit]
        if series.dims == FROZEN:  # At the baseline, the frozen monitor is the refitted one.
            found = anchor + found
        key = (anchor or found)[-1].comparable
        usable = [row for row in found if row.audit_id not in left] + anchor
        current = {row.step: row.audit_id for row in usable if row.comparable == key}
        points = [
            _point(row, current.get(row.step) == row.audit_id, tested.get((row.audit_id, series)))
            for row in found
        ]
        curves.append(Curve(**vars(series), watched=series in watched, points=points))
    raised = [describe(alert, public_url) for alert in alerts.page(db, run_id)[::-1]]
    return History(run, bases, curves, watches.gaps_of(db, run_id), raised)


def left_behind(found: Sequence[Audit]) -> set[int]:
    return abandoned([audit for audit in found if audit.is_scored], lambda audit: audit.request)


def _is_shown(metric: Metric) -> bool:
    return metric.monitor not in CONTROLS and metric.dims.keys() <= {"fit", "arm"}


def _point(row: results.Measured, current: bool, look: Look | None) -> Point:
    same = {name: getattr(row.metric, name) for name in ("value", "low", "high", "state", "reason")}
    return Point(
        row.step,
        row.audit_id,
        **same,
        current=current,
        verdict=look.verdict if look else None,
        untested=look.reason if look and look.verdict == "untested" else None,
        change=look.shift if look else None,
        detectable=look.detectable if look else None,
    )
