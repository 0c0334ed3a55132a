"""Lean queries for a whole run's scores, which read no recipe and no per-item value."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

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


def scored(db: Connection, run_id: int) -> list[Scored]:
    """By step, and then by age."""
    query = select(*audits.c["id", "step", "fingerprint"], audits.c.request.is_not(None))
    query = query.add_columns(audits.c.extents.is_not(None), audits.c.left_behind)
    query = query.where(audits.c.run_id == run_id, audits.c.findings.is_not(None))
    return list(map(Scored._make, db.execute(query.order_by(audits.c.step, audits.c.id))))


def of_run(
    db: Connection, run_id: int, names: Collection[str], but: Collection[str]
) -> Sequence[Sequence[Any]]:
    """The metrics with one of these names, except those of the monitors in `but`."""
    return _select(
        db,
        audits.c.run_id == run_id,
        metrics.c.metric.in_(names),
        has_dims(FOLLOWED),
        func.coalesce(metrics.c.monitor, "").not_in(but),
    )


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


def _select(db: Connection, *conditions: ColumnElement[bool]) -> Sequence[Sequence[Any]]:
    """A series with its `dims` as JSON, then `comparable`, step, audit and the reading."""
    query = select(*_SERIES, _VALUES[0], audits.c.step, *_VALUES[1:]).join_from(metrics, audits)
    query = query.where(*conditions).order_by(audits.c.step, audits.c.id, metrics.c.id)
    return db.execute(query).all()
