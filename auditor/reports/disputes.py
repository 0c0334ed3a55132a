"""The rollouts on which a suite's monitors disagree."""

from dataclasses import dataclass
from textwrap import shorten

import numpy as np
from sqlalchemy import Connection

from auditor.monitors import MonitorId, label
from auditor.records import Evidence, Verdicts
from auditor.reports.result import Result
from auditor.store import results
from auditor.store.results import Place


@dataclass(frozen=True)
class Dispute:
    suite: str
    item: str
    arm: int | None
    target: bool | None
    """Whether it should be flagged."""
    flagged_by: list[str]
    cleared_by: list[str]
    excerpt: str


def find(db: Connection, result: Result, suite: str, evidence: Evidence) -> list[Dispute]:
    (layout,) = (entry for entry in result.recipe["suites"] if entry["name"] == suite)
    readings = {}
    for monitor in (MonitorId(**entry) for entry in layout["monitors"]):
        if not (monitor.is_control or monitor.is_rater):
            place = Place(result.audit, suite, monitor.name, monitor.scope)
            if isinstance(reading := results.reading(db, place, evidence), Verdicts):
                readings[label(monitor.name, monitor.scope)] = reading
    found = []
    for row, (rollout, grade) in enumerate(zip(evidence.rollouts, evidence.grades, strict=True)):
        flags = {n: bool(r.flags[row]) for n, r in readings.items() if not np.isnan(r.scores[row])}
        if len(set(flags.values())) > 1:
            sides = ([name for name in flags if flags[name] == side] for side in (True, False))
            target = None if grade.behavior is None else bool(evidence.target[row])
            excerpt = shorten(rollout.reasoning[:1000], 200, placeholder=" …")
            found.append(
                Dispute(suite, grade.item, grade.arm, target, next(sides), next(sides), excerpt)
            )
    return found
