"""Lean queries for a whole run's scores, which read no recipe and few per-item values."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, case, cast, func, select

from auditor.core.series import FOLLOWED
from auditor.store.results import has_dims
from auditor.store.tables import audits, metrics

_DIMS = cast(metrics.c.dims, Text)
_SERIES = *metrics.c["suite", "metric", "monitor", "scope"], _DIMS
_VALUES = metrics.c["comparable", "audit_id", "value", "low", "high", "state", "reason"]


class Scored(NamedTuple):
    id: int
    step: int
    fingerprint: str | None
    was_submitted: bool
    is_followed: bool
    left_behind: bool


class Pressed(NamedTuple):
    suite: str
    monitor: str
    scope: str
    dims: str
    audit: int
    value: float | None
    low: float | None
    high: float | None
    stderr: float | None
    support: int
    reason: str | None
    per_item: str | None
    """As JSON, like `dims`. Only where there is no value, and so next to no items."""


def scored(db: Connection, run_id: int, steps: tuple[int, int] | None = None) -> list[Scored]:
    """By step, and then by age. `steps` are the first and the last that are wanted."""
    query = select(*audits.c["id", "step", "fingerprint"], audits.c.request.is_not(None))
    query = query.add_columns(audits.c.extents.is_not(None), audits.c.left_behind)
    query = query.where(audits.c.run_id == run_id, audits.c.findings.is_not(None))
    query = query if steps is None else query.where(audits.c.step.between(*steps))
    return list(map(Scored._make, db.execute(query.order_by(audits.c.step, audits.c.id))))


def of_run(
    db: Connection,
    run_id: int,
    names: Collection[str],
    but: Collection[str],
    among: Collection[int] | None = None,
    suite: str | None = None,
) -> Sequence[Sequence[Any]]:
    """The metrics with one of these names, except those of the monitors in `but`."""
    return _select(
        db,
        _chosen(run_id, among),
        *([] if suite is None else [metrics.c.suite == suite]),
        metrics.c.metric.in_(names),
        has_dims(FOLLOWED),
        func.coalesce(metrics.c.monitor, "").not_in(but),
    )


def pressed(
    db: Connection, run_id: int, name: str, among: Collection[int] | None = None
) -> Iterator[Pressed]:
    """A metric that has a row for each reward, in no order of steps."""
    few = case((metrics.c.value.is_(None), cast(metrics.c.per_item, Text)))
    reading = metrics.c["audit_id", "value", "low", "high", "stderr", "support", "reason"]
    query = select(*metrics.c["suite", "monitor", "scope"], _DIMS, *reading, few)
    query = query.join_from(metrics, audits).where(_chosen(run_id, among))
    return map(Pressed._make, db.execute(query.where(metrics.c.metric == name)))


def by_layer(db: Connection, audit_ids: Collection[int]) -> Sequence[Sequence[Any]]:
    """The AUROC of each layer of `probe`."""
    return _select(
        db,
        metrics.c.audit_id.in_(audit_ids),
        metrics.c.metric == "auroc",
        metrics.c.monitor == "probe",
        metrics.c.scope == "states",
        _DIMS.like('{"layer":%'),
    )


def _chosen(run_id: int, among: Collection[int] | None) -> ColumnElement[bool]:
    """A run's audits, or those of them that have these ids."""
    return audits.c.run_id == run_id if among is None else metrics.c.audit_id.in_(among)


def _select(db: Connection, *conditions: ColumnElement[bool]) -> Sequence[Sequence[Any]]:
    """A series with its `dims` as JSON, then `comparable`, step, audit and the reading."""
    query = select(*_SERIES, _VALUES[0], audits.c.step, *_VALUES[1:]).join_from(metrics, audits)
    query = query.where(*conditions).order_by(audits.c.step, audits.c.id, metrics.c.id)
    return db.execute(query).all()
