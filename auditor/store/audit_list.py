"""Audits without their recipes, which are most of the time that a long list takes to read."""

import json
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, Text, cast, select

from auditor.core.recipe import Recipe
from auditor.store.tables import audits, baselines, runs

_MOST_NEIGHBOURS = 100


class Filed(NamedTuple):
    id: int
    step: int
    state: str
    fingerprint: str | None
    was_submitted: bool
    is_followed: bool
    left_behind: bool
    is_scored: bool
    suites: tuple[str, ...]


class Listed(NamedTuple):
    id: int
    run: str
    step: int
    suites: tuple[str, ...]


class Neighbour(NamedTuple):
    source: str
    step: int
    suite: str


_SUITES = cast(audits.c.suites, Text)


def of_run(db: Connection, run_id: int) -> list[Filed]:
    """By step, and then by age."""
    flags = audits.c.request.is_not(None), audits.c.extents.is_not(None), audits.c.left_behind
    query = select(*audits.c["id", "step", "state", "fingerprint"], *flags)
    query = query.add_columns(audits.c.findings.is_not(None), _SUITES)
    rows = db.execute(query.where(audits.c.run_id == run_id).order_by(audits.c.step, audits.c.id))
    return [Filed._make((*row[:-1], _names(row[-1]))) for row in rows.all()]


def finished(db: Connection, limit: int) -> list[Listed]:
    """Newest first."""
    query = select(audits.c.id, runs.c.name, audits.c.step, _SUITES).join_from(audits, runs)
    query = query.where(audits.c.state == "finished").order_by(audits.c.id.desc()).limit(limit)
    return [Listed(n, run, step, _names(suites)) for n, run, step, suites in db.execute(query)]


@lru_cache(maxsize=256)
def _names(stored: str) -> tuple[str, ...]:
    return tuple(json.loads(stored))


def around(db: Connection, run: str, step: int) -> set[Neighbour]:
    """Those nearest a step, and the baselines, which stand for suites that are seldom scored.

    They stay few however long the run is.
    """
    run_id = db.scalar(select(runs.c.id).filter_by(name=run))
    if run_id is None:
        return set()
    filed = select(*audits.c["source", "step", "suites"]).limit(_MOST_NEIGHBOURS)
    own = filed.where(audits.c.run_id == run_id)
    chosen = filed.join_from(baselines, audits).where(baselines.c.run_id == run_id)
    queries = (
        own.where(audits.c.step <= step).order_by(audits.c.step.desc()),
        own.where(audits.c.step > step).order_by(audits.c.step),
        chosen.order_by(baselines.c.suite),
    )
    rows = (row for query in queries for row in db.execute(query))
    return {Neighbour(row.source, row.step, suite) for row in rows for suite in row.suites}


def recipe_before(db: Connection, run: str, suite: str, step: int) -> Recipe | None:
    """Of the suite's last audit before a step, if that is near."""
    query = (
        select(*audits.c["id", "suites"])
        .join_from(audits, runs)
        .where(runs.c.name == run, audits.c.step < step, audits.c.key.is_not(None))
        .order_by(audits.c.step.desc(), audits.c.id.desc())
        .limit(_MOST_NEIGHBOURS)
    )
    last = next((row.id for row in db.execute(query).all() if suite in row.suites), None)
    if last is None:
        return None
    return Recipe.model_validate(db.scalar(select(audits.c.recipe).filter_by(id=last)))
