"""Audits without their recipes, which are most of the time that a long list takes to read."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from auditor.core.recipe import Recipe
from auditor.store.tables import audits, baselines, runs

_MOST_NEIGHBOURS = 100


class Listed(NamedTuple):
    id: int
    run: str
    step: int
    state: str


class Neighbour(NamedTuple):
    source: str
    step: int
    suite: str


_LISTED = select(audits.c.id, runs.c.name, *audits.c["step", "state"]).join_from(audits, runs)


def of_run(db: Connection, run: str) -> list[Listed]:
    """The last step first, and then the newest."""
    query = _LISTED.where(runs.c.name == run).order_by(audits.c.step.desc(), audits.c.id.desc())
    return list(map(Listed._make, db.execute(query)))


def finished(db: Connection, limit: int) -> list[Listed]:
    """Newest first."""
    query = _LISTED.where(audits.c.state == "finished").order_by(audits.c.id.desc())
    return list(map(Listed._make, db.execute(query.limit(limit))))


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
