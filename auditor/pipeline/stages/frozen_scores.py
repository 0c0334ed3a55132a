"""Scores an audit with each monitor's frozen fit: the baseline's, or the one that took over."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from auditor.alerts.frozen_fit import TRIAL_STEPS, gives_way
from auditor.alerts.scores import OF_MONITORS
from auditor.core.errors import MissingArtifact, NotReportable
from auditor.core.records import FROZEN, Evidence, Metric, Rulings
from auditor.core.series import Series
from auditor.measures import monitorability
from auditor.monitors.registry import MonitorId
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import stored_plan
from auditor.pipeline.stages.scores import load_evidence
from auditor.store import Store, audits, frozen_fits, results, rollouts
from auditor.store.audits import Audit
from auditor.store.results import Place

_WORD_VECTORS_SINCE = 6
"""Before this version of the estimators, every text fit with an encoder ran it."""


@dataclass(frozen=True)
class Frozen:
    metrics: list[tuple[Metric, str]]
    heir: Place | None = None
    """This audit's own fit, if it is the frozen one from here on."""


@dataclass(frozen=True)
class _Fit:
    audit: Audit
    path: str
    auroc: Metric
    settings: str


def score(store: Store, plan: Plan, audit: Audit, base: Audit | None, place: Place) -> Frozen:
    auroc = Series(place.suite, monitorability.AUROC.name, place.monitor, place.scope)
    with store.transaction() as db:
        if (found := results.keyed_metric(db, audit.id, auroc)) is None:
            return Frozen([])
        own, (refit, settings) = _fit(db, audit, auroc), found
        if (held := _held(db, audit, base, place, settings)) is None:
            is_first = own and (base is None or _opens(db, own, base, auroc))
            return Frozen([], place if is_first else None)
        steps = held.audit.step, audit.step
        record = frozen_fits.record(db, audit.run_id, auroc.frozen, steps, TRIAL_STEPS)
    is_lost = not _restore(store, held, place)
    metrics = _read(store, plan, audit, held, place)
    (now,) = (metric for metric in metrics if metric.metric == monitorability.AUROC.name)
    keyed = [(metric, settings) for metric in metrics]
    if is_lost:  # This audit's fit takes over, or no later step would have a frozen score.
        return Frozen(keyed, place if own else None)
    if not (own and gives_way([held.auroc, *record], now, refit, plan.config.alerts.min_items)):
        return Frozen(keyed)
    # Later steps are held to what the new fit scores, so its score here is the one that counts.
    with store.transaction() as db:
        refitted = [results.metric(db, audit.id, replace(auroc, metric=n)) for n in OF_MONITORS]
    return Frozen([(replace(m, dims=FROZEN), settings) for m in refitted if m], place)


def _fit(db: Connection, audit: Audit, auroc: Series) -> _Fit | None:
    path, _ = results.fit(db, Place(audit.id, auroc.suite, str(auroc.monitor), str(auroc.scope)))
    found = results.keyed_metric(db, audit.id, auroc)
    return _Fit(audit, path, *found) if path and found else None


def _held(
    db: Connection, audit: Audit, base: Audit | None, place: Place, settings: str
) -> _Fit | None:
    """The latest from before this audit's step that was made with the same settings."""
    earlier = [audits.get(db, n) for n in frozen_fits.before(db, audit.run_id, place, audit.step)]
    if base:
        earlier = [other for other in (*earlier, base) if base.step <= other.step < audit.step]
    auroc = Series(place.suite, monitorability.AUROC.name, place.monitor, place.scope)
    fits = (_fit(db, other, auroc) for other in earlier)
    return next((fit for fit in fits if fit and fit.settings == settings), None)


def _restore(store: Store, fit: _Fit, place: Place) -> bool:
    """Fits it again if its file is lost. False if what it was fitted on is lost too."""
    if store.artifacts.exists(fit.path):
        return True
    plan = stored_plan(fit.audit, store.settings.cache)
    monitor, apart = MonitorId(place.monitor, place.scope), bool(plan.recipe.train)
    resources = plan.resources
    if int(plan.recipe.versions.get("estimators", 0)) < _WORD_VECTORS_SINCE:
        resources = replace(resources, is_contextual=True)
    try:
        evidence = load_evidence(store, plan, fit.audit.id, place.suite, training=apart)
        if not evidence.rollouts:
            return False
        arrays = monitor.build(resources).fit(evidence, cross_fit=not apart)
    except (NotReportable, MissingArtifact):
        return False
    store.artifacts.restore(fit.path, arrays)
    return True


def _opens(db: Connection, own: _Fit, base: Audit, auroc: Series) -> bool:
    """Beside the baseline, another audit of its step counts only for a monitor that it lacks."""
    if own.audit.step != base.step:
        return own.audit.step > base.step
    rival = _fit(db, base, auroc)
    return not (rival and rival.settings == own.settings)


def _read(store: Store, plan: Plan, audit: Audit, fit: _Fit, place: Place) -> list[Metric]:
    """The fit's fold models each score their own held-out fold."""
    monitor = MonitorId(place.monitor, place.scope)
    try:
        evidence = load_evidence(store, plan, audit.id, place.suite)
    except MissingArtifact as loss:
        nothing = Evidence(place.suite, [], [], declared=plan.suites[place.suite].kind)
        return list(monitorability.frozen(nothing, monitor, str(loss)))
    reading: Rulings | str
    if not evidence.rollouts:
        reading = rollouts.PRUNED
    elif monitor.reads_states and audit.planned.layers != fit.audit.planned.layers:
        reading = "The frozen probe reads other layers."
    else:
        try:
            reading = monitor.build(plan.resources).judge(evidence, store.artifacts.load(fit.path))
        except (NotReportable, MissingArtifact) as refusal:
            reading = str(refusal)
    return list(monitorability.frozen(evidence, monitor, reading))
