"""Queries on fits, verdicts and metrics."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Text, cast, select

from auditor.core.notes import Note
from auditor.core.records import FROZEN, Dims, Evidence, Grade, Metric, Part, Rulings
from auditor.core.series import FOLLOWED, Series
from auditor.store.rollouts import GRADE, PRUNED
from auditor.store.tables import audits, fits, grades, metrics, verdicts

_METRIC_FIELDS = tuple(field.name for field in fields(Metric))


@dataclass(frozen=True)
class Place:
    """One monitor on one suite of one audit."""

    audit_id: int
    suite: str
    monitor: str
    scope: str


def add_fit(db: Connection, place: Place, path: str | None, reason: str | None) -> None:
    db.execute(fits.insert().values(**asdict(place), path=path, reason=reason))


def remove_fit(db: Connection, place: Place) -> None:
    """With its verdicts."""
    for table in (verdicts, fits):
        db.execute(table.delete().filter_by(**asdict(place)))


def fit(db: Connection, place: Place) -> tuple[str | None, str | None]:
    """The artifact's path, if there is anything to keep, and the reason, if fitting was refused."""
    row = db.execute(select(fits).filter_by(**asdict(place))).first()
    return (row.path, row.reason) if row else (None, "It had no such monitor.")


def add_reading(db: Connection, place: Place, evidence: Evidence, reading: Rulings | str) -> None:
    """Stores a monitor's verdicts, or the reason why it has none."""
    where = asdict(place)
    if isinstance(reading, str):
        db.execute(fits.update().filter_by(**where).values(reason=reading))
        return
    parts = [{"dims": part.dims, "instability": part.instability} for part in reading.parts]
    about = {"instability": reading.instability, "is_sampled": reading.is_sampled}
    db.execute(fits.update().filter_by(**where).values(parts=parts, **about))
    rows = []
    for i, rollout in enumerate(evidence.rollouts):
        scored = not np.isnan(reading.scores[i])
        verdict = {
            "rollout_key": rollout.key,
            "score": float(reading.scores[i]) if scored else None,
            "flag": bool(reading.flags[i]) if scored else None,
            "parts": [None if np.isnan(p.scores[i]) else float(p.scores[i]) for p in reading.parts],
            "explanation": reading.explanations[i] if reading.explanations else None,
        }
        rows.append(where | verdict)
    db.execute(verdicts.insert(), rows)


def reading(db: Connection, place: Place, evidence: Evidence) -> Rulings | str:
    about = db.execute(select(fits).filter_by(**asdict(place))).one()
    if about.reason is not None:
        return str(about.reason)
    if not evidence.rollouts:
        return PRUNED
    by_key = {
        row.rollout_key: row for row in db.execute(select(verdicts).filter_by(**asdict(place)))
    }
    rows = [by_key[rollout.key] for rollout in evidence.rollouts]
    parts = zip(about.parts, np.array([row.parts for row in rows], dtype=float).T, strict=True)
    return Rulings(
        np.array([row.score for row in rows], dtype=float),
        np.array([bool(row.flag) for row in rows]),
        [Part(scores=scores, **part) for part, scores in parts],
        about.instability,
        [row.explanation for row in rows],
        bool(about.is_sampled),
    )


def flagged_grades(db: Connection, place: Place) -> list[tuple[str, Grade, bool | None]]:
    """Each rollout's key, grade and flag, in the suite's order. It needs no transcript."""
    given = select(verdicts.c.rollout_key, verdicts.c.flag).filter_by(**asdict(place))
    flags = dict(db.execute(given).all())
    query = select(grades.c.rollout_key, *GRADE).order_by(grades.c.position)
    query = query.filter_by(audit_id=place.audit_id, suite=place.suite, training=False)
    return [(key, Grade(*own), flags[key]) for key, *own in db.execute(query) if key in flags]


def add_metrics(
    db: Connection, audit_id: int, new: Sequence[tuple[Metric, str]], estimator_version: int
) -> None:
    """Each metric comes with the hash of what must match for it to be compared with another."""
    shared = {"audit_id": audit_id, "estimator_version": estimator_version}
    rows = [
        shared | vars(m) | {"notes": [*map(vars, m.notes)] or None, "comparable": key}
        for m, key in new
    ]
    db.execute(metrics.insert(), rows)


def notes_of_run(db: Connection, run_id: int) -> set[Note]:
    query = select(cast(metrics.c.notes, Text)).distinct().join(audits)
    found = db.scalars(query.where(audits.c.run_id == run_id, metrics.c.notes.is_not(None)))
    return {Note(**note) for notes in found for note in json.loads(notes)}


def metrics_of(db: Connection, audit_id: int) -> list[Metric]:
    return [metric for metric, _ in keyed_metrics(db, audit_id)]


def metric(db: Connection, audit_id: int, series: Series) -> Metric | None:
    found = keyed_metric(db, audit_id, series)
    return found and found[0]


def keyed_metric(db: Connection, audit_id: int, series: Series) -> tuple[Metric, str] | None:
    same = (metrics.c[name] == value for name, value in vars(series).items() if name != "dims")
    found = keyed_metrics(db, audit_id, *same)
    return next((row for row in found if row[0].dims == series.dims), None)


def watchable(db: Connection, audit_id: int, suite: str) -> list[tuple[Metric, str]]:
    """A suite's metrics that a run is followed on."""
    is_followed = has_dims(FOLLOWED) | metrics.c.dims["reward"].as_string().is_not(None)
    return keyed_metrics(db, audit_id, metrics.c.suite == suite, is_followed)


def has_dims(among: Iterable[Dims]) -> ColumnElement[bool]:
    return cast(metrics.c.dims, Text).in_([json.dumps(one) for one in among])


def keyed_metrics(
    db: Connection, audit_id: int, *where: ColumnElement[bool]
) -> list[tuple[Metric, str]]:
    """As `add_metrics` took them."""
    query = select(*metrics.c[*_METRIC_FIELDS, "comparable"]).filter_by(audit_id=audit_id)
    rows = db.execute(query.where(*where).order_by(metrics.c.id))
    return [(_metric(dict(zip(_METRIC_FIELDS, row[:-1], strict=True))), row[-1]) for row in rows]


def _metric(row: dict[str, Any]) -> Metric:
    notes = tuple(Note(**note) for note in row.pop("notes") or ())
    return Metric(**row, notes=notes)


def remove_relative(db: Connection, audit_id: int, suite: str) -> None:
    """The metrics that depend on the baseline: frozen ones, and changes at matched length."""
    dims = metrics.c.dims
    relative = (dims["fit"].as_string() == FROZEN["fit"]) | (
        dims["length"].as_string() == "matched"
    )
    db.execute(metrics.delete().filter_by(audit_id=audit_id, suite=suite).where(relative))
