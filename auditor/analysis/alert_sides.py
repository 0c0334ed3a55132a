"""The audits on each side of the comparison that raised an alert."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Connection

from auditor.analysis.item_shifts import is_target
from auditor.core.series import Look
from auditor.measures.monitorability import FLAG_RATE, TNR
from auditor.measures.properties import LABELLED
from auditor.store import audits, curves, looks, results
from auditor.store.audits import Audit
from auditor.store.rollout_pages import Brief


class Population(NamedTuple):
    """The rollouts that an alert is about."""

    has: Callable[[Brief], bool]
    words: str
    """As in "the rollouts with the behavior"."""
    right_flag: bool


POSITIVES = Population(is_target, "rollouts with the behavior", True)
NEGATIVES = Population(lambda r: not is_target(r), "rollouts that should not be flagged", False)
EVERY = Population(lambda _: True, "rollouts", False)


def population(look: Look, now: Audit) -> Population:
    series = look.series
    if now.planned.layouts[series.suite].kind not in LABELLED or series.metric == FLAG_RATE.name:
        return EVERY
    return NEGATIVES if series.metric == TNR.name or look.fell == (TNR.name,) else POSITIVES


@dataclass(frozen=True)
class AlertSide:
    look: Look
    steps: dict[int, list[int]]
    """From the latest step back, the ids of its audits, the likeliest to have counted first."""

    def audit_at(self, db: Connection, step: int) -> Audit | None:
        """The one that stood for its step, if it had the alert's suite and settings."""
        series, ids = self.look.series, self.steps[step]
        if ids[1:]:
            ids = sorted(ids, key=lambda own: not any(x.counts for x in looks.of_audit(db, own)))
        for own in ids:
            found = results.keyed_metric(db, own, series.refitted)
            if found and self.look.settings in (None, found[1]):
                return audits.get(db, own)
        return None

    def latest_first(self, db: Connection) -> Iterator[Audit]:
        return filter(None, (self.audit_at(db, step) for step in self.steps))


def sides_of(db: Connection, look: Look, now: Audit) -> tuple[AlertSide, AlertSide]:
    """Before and after. The first has no steps if the alert had no reference."""

    def between(first: int | None, last: int | None) -> dict[int, list[int]]:
        if first is None:
            return {}
        scored = curves.scored(db, now.run_id, (first, first if last is None else last))
        own = (audit for audit in reversed(scored) if not audit.left_behind)
        return {step: [a.id for a in same] for step, same in groupby(own, lambda a: a.step)}

    after = {now.step: [now.id]} | between(look.pooled_from, now.step - 1)
    return AlertSide(look, between(look.baseline_step, look.baseline_end)), AlertSide(look, after)


def spanned(steps: list[int]) -> str:
    first, last = min(steps), max(steps)
    return f"step {first}" if first == last else f"steps {first} to {last}"
