"""A run's scores over training, with its baselines, gaps and alerts."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from sqlalchemy import Connection

from auditor.alerts import coverage
from auditor.alerts.coverage import Coverage
from auditor.alerts.wording import Alert, describe
from auditor.core.records import FROZEN, Dims
from auditor.core.series import TROUBLES, Assessment, AuditedStep, Look, Series, Shift, abandoned
from auditor.core.settings import Settings
from auditor.measures.monitorability import AUROC
from auditor.measures.registry import METRICS
from auditor.monitors.registry import CONTROLS
from auditor.store import alerts, audits, curves, looks, watches
from auditor.store.watches import Gap

LAYER_STEPS = 30


@dataclass(slots=True)
class Point:
    step: int
    audit: int
    value: float | None
    low: float | None
    high: float | None
    state: str
    reason: str | None
    current: bool = True
    """False if its settings are not the baseline's, or its step was redone or rolled back."""
    verdict: Assessment | None = None
    untested: str | None = None
    change: Shift | None = None
    detectable: float | None = None


_Row = tuple[str, Point]
"""With the hash of what must match for points to be compared."""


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

    @property
    def is_listed(self) -> bool:
        """In a table. Until they have something to say, g-mean² speaks for these."""
        is_beside = self.metric == AUROC.name or self.dims == FROZEN
        return self.watched and (not is_beside or any(p.verdict in TROUBLES for p in self.points))


@dataclass(frozen=True)
class History:
    run: str
    baselines: dict[str, AuditedStep]
    series: list[Curve]
    gaps: list[Gap]
    alerts: list[Alert]
    coverage: list[Coverage]


@dataclass(frozen=True)
class Reader:
    """Reads the curves of a whole run or, given `among`, of the audits with those ids."""

    run_id: int
    baselines: Mapping[str, AuditedStep]
    names: set[str]
    """Of the metrics that are read even if nothing watches them."""
    left: set[int]
    """The audits that training went back on."""

    @classmethod
    def of(cls, db: Connection, run_id: int, left: set[int]) -> "Reader":
        held = looks.baselines_of(db, run_id)
        specs = [*METRICS.values(), *(s for a in held.values() for s in a.declared.values())]
        names = {spec.name for spec in specs if spec.curve != "watched"}
        return cls(run_id, {suite: found.place for suite, found in held.items()}, names, left)

    def curves(
        self, db: Connection, among: Collection[int] | None = None, suite: str | None = None
    ) -> list[Curve]:
        tested: dict[Series, dict[int, Look]] = defaultdict(dict)
        for audit_id, look in looks.of_run(db, self.run_id, among, suite):
            tested[look.series][audit_id] = look
        rows = self.rows(db, among, suite, self.names | {series.metric for series in tested})
        bases, left = self.baselines, self.left
        return [_curve(one, rows, bases.get(one.suite), left, tested.get(one, {})) for one in rows]

    def rows(
        self,
        db: Connection,
        among: Collection[int] | None,
        suite: str | None,
        names: Collection[str],
    ) -> dict[Series, list[_Row]]:
        return _by_series(curves.of_run(db, self.run_id, names, CONTROLS, among, suite))


def load_history(db: Connection, run: str, settings: Settings) -> History:
    run_id = audits.run_named(db, run)
    left = abandoned(curves.scored(db, run_id), lambda audit: audit.was_submitted)
    return replace(load_frame(db, run, settings), series=Reader.of(db, run_id, left).curves(db))


def load_frame(db: Connection, run: str, settings: Settings) -> History:
    """All but its series."""
    run_id = audits.run_named(db, run)
    bases = {suite: found.place for suite, found in looks.baselines_of(db, run_id).items()}
    raised = [describe(alert, settings.public_url) for alert in alerts.page(db, run_id)[::-1]]
    covered = list(coverage.of_run(db, settings, run_id, run))
    return History(run, bases, [], watches.gaps_of(db, run_id), raised, covered)


def load_layers(db: Connection, history: History) -> list[Curve]:
    """The probe's AUROC in each layer, at up to `LAYER_STEPS` of the audits that count."""
    wanted: dict[str, set[int]] = {}
    for whole in history.series:
        if whole.series == Series(whole.suite, AUROC.name, "probe", "states"):
            ids = [point.audit for point in whole.points if point.current]
            spread = (i * (len(ids) - 1) // (LAYER_STEPS - 1) for i in range(LAYER_STEPS))
            wanted[whole.suite] = {ids[i] for i in spread if ids}
    rows = _by_series(curves.by_layer(db, {i for ids in wanted.values() for i in ids}))
    return [
        Curve(
            **vars(series),
            watched=False,
            points=[point for _, point in own if point.audit in wanted.get(series.suite, ())],
        )
        for series, own in rows.items()
    ]


def _by_series(rows: Iterable[Sequence[Any]]) -> dict[Series, list[_Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row[:5]].append((row[5], Point(*row[6:])))
    return {
        Series(suite, metric, monitor, scope, json.loads(dims)): own
        for (suite, metric, monitor, scope, dims), own in grouped.items()
    }


def _curve(
    series: Series,
    rows: Mapping[Series, list[_Row]],
    base: AuditedStep | None,
    left: set[int],
    tested: Mapping[int, Look],
) -> Curve:
    found = rows[series]
    refitted = rows.get(series.refitted, ())
    anchor = [(key, point) for key, point in refitted if base and point.audit == base.audit]
    if series.dims == FROZEN:  # At the baseline, the frozen monitor is the refitted one.
        found = [(key, Point(*astuple(point)[:7])) for key, point in anchor] + found
    wanted, _ = (anchor or found)[-1]
    usable = [row for row in found if row[1].audit not in left] + anchor
    current = {point.step: point.audit for key, point in usable if key == wanted}
    for _, point in found:
        point.current = current.get(point.step) == point.audit
        if look := tested.get(point.audit):
            point.verdict, point.change = look.verdict, look.shift
            point.untested = look.reason if look.verdict == "untested" else None
            point.detectable = look.detectable
    return Curve(**vars(series), watched=bool(tested), points=[point for _, point in found])
