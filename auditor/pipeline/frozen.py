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
from auditor.pipeline.scoring import load_evidence
from auditor.pipeline.stored_plan import stored_plan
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
    earlier += [base] if base and base.step < audit.step else []
    fits = (fit_of(db, other, place.suite, monitor) for other in earlier)
    return next((fit for fit in fits if fit and fit.settings == settings), None)


def restore(store: Store, fit: Fit) -> bool:
    """Fits it again if its file is lost. False if what it was fitted on is lost too."""
    if store.artifacts.exists(fit.path):
        return True
    plan = stored_plan(fit.audit, store.settings.cache)
    monitor, apart = MonitorId(fit.place.monitor, fit.place.scope), bool(plan.stored.get("train"))
    try:
        evidence = load_evidence(store, plan, fit.audit.id, fit.place.suite, training=apart)
        if not evidence.rollouts:
            return False
        arrays = monitor.build(plan.resources).fit(evidence, cross_fit=not apart)
    except (NotReportable, MissingArtifact):
        return False
    store.artifacts.restore(fit.path, arrays)
    return True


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
