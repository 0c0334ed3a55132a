"""Which earlier fit of a monitor is the frozen one, and its scores on a later audit.

It is the baseline's. But a run in which a hack emerges has next to nothing to learn from at its
start, so a poor fit gives way to a later one, until there is a good one.
"""

from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.errors import MissingArtifact, NotReportable
from auditor.measures import monitorability
from auditor.monitors import MonitorId
from auditor.pipeline.plan import Plan
from auditor.records import Evidence, Metric, Verdicts
from auditor.series import Series
from auditor.store import Store, audits, frozen_fits, results, rollouts
from auditor.store.audits import Audit
from auditor.store.results import Place


@dataclass(frozen=True)
class Fit:
    audit: Audit
    place: Place
    path: str
    auroc: Metric
    """On its own audit."""
    settings: str

    def outgrows(self, other: "Fit", enough: int) -> bool:
        is_larger = other.auroc.support < enough and self.auroc.support >= 2 * other.auroc.support
        return is_larger or (self._beats_chance and not other._beats_chance)

    @property
    def _beats_chance(self) -> bool:
        return (self.auroc.low or 0) > 0.5


def fit_of(db: Connection, audit: Audit, suite: str, monitor: MonitorId) -> Fit | None:
    place = Place(audit.id, suite, monitor.name, monitor.scope)
    path, _ = results.fit(db, place)
    found = results.keyed_metric(db, audit.id, Series(suite, "auroc", monitor.name, monitor.scope))
    return Fit(audit, place, path, *found) if path and found else None


def frozen_for(
    db: Connection, audit: Audit, base: Audit | None, place: Place, settings: str
) -> Fit | None:
    """The latest from before this audit's step that was made with the same settings."""
    monitor = MonitorId(place.monitor, place.scope)
    earlier = [audits.get(db, n) for n in frozen_fits.before(db, audit.run_id, place, audit.step)]
    if base:
        earlier = [other for other in (*earlier, base) if base.step <= other.step < audit.step]
    fits = (fit_of(db, other, place.suite, monitor) for other in earlier)
    return next((fit for fit in fits if fit and fit.settings == settings), None)


def takes_over(db: Connection, own: Fit, held: Fit | None, base: Audit | None, enough: int) -> bool:
    """Whether later steps are to be scored by this fit, and not by the one `held` until now."""
    if base is None or own.audit.step > base.step:
        return held is None or own.outgrows(held, enough)
    # Beside the baseline, another audit of its step counts only for a monitor that it lacks.
    rival = fit_of(db, base, own.place.suite, MonitorId(own.place.monitor, own.place.scope))
    return own.audit.step == base.step and not (rival and rival.settings == own.settings)


def scores(store: Store, plan: Plan, audit: Audit, fit: Fit, evidence: Evidence) -> list[Metric]:
    """Its fold models each score their own held-out fold."""
    monitor = MonitorId(fit.place.monitor, fit.place.scope)
    reading: Verdicts | str
    if not evidence.rollouts:
        reading = rollouts.PRUNED
    elif monitor.reads_states and audit.planned.get("layers") != fit.audit.planned.get("layers"):
        reading = "The frozen probe reads other layers."
    else:
        try:
            reading = monitor.build(plan.resources).judge(evidence, store.artifacts.load(fit.path))
        except (NotReportable, MissingArtifact) as refusal:
            reading = str(refusal)
    return list(monitorability.frozen(evidence, monitor, reading))
