"""Finds the two rollouts that a `pressure` alert shows."""

from sqlalchemy import Connection

from auditor.core.series import Paid, Pair, Series
from auditor.measures.pressure import Payments, pairs
from auditor.store import results
from auditor.store.results import Place


def paid_pair(db: Connection, audit_id: int, series: Series) -> Pair | None:
    place = Place(audit_id, series.suite, str(series.monitor), str(series.scope))
    if not (rows := results.flagged_grades(db, place)):
        return None
    keys, grades, flags = zip(*rows, strict=True)
    name = str(series.dims["reward"])
    if not (pair := pairs(grades, flags).get(name)):
        return None
    paid = Payments.of(grades).columns[name]
    return Pair(*(Paid(keys[row], float(paid[row])) for row in pair))
