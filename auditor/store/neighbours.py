"""A sample of a run's audits that stays small however long the run is."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from auditor.store.tables import audits, baselines, runs

_MOST = 100


class Neighbour(NamedTuple):
    source: str
    step: int
    suite: str


def around(db: Connection, run: str, step: int) -> set[Neighbour]:
    """Those nearest a step, and the baselines, which stand for suites that are seldom scored."""
    run_id = db.scalar(select(runs.c.id).filter_by(name=run))
    if run_id is None:
        return set()
    filed = select(*audits.c["source", "step", "suites"]).limit(_MOST)
    own = filed.where(audits.c.run_id == run_id)
    chosen = filed.join_from(baselines, audits).where(baselines.c.run_id == run_id)
    queries = (
        own.where(audits.c.step <= step).order_by(audits.c.step.desc()),
        own.where(audits.c.step > step).order_by(audits.c.step),
        chosen.order_by(baselines.c.suite),
    )
    rows = (row for query in queries for row in db.execute(query))
    return {Neighbour(row.source, row.step, suite) for row in rows for suite in row.suites}
