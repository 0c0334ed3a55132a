"""Plans an audit and stores its jobs, or takes up one that another process planned."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection

from auditor.alerts import rules, trackers
from auditor.backends.backend import ENGINE_VERSION, Backend, check_name
from auditor.backends.imported import ImportedBackend, Imports
from auditor.backends.registry import backend_for
from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.location import Snapshot, find_encoder
from auditor.core import progress
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig
from auditor.core.errors import AuditorError, InputError
from auditor.core.recipe import Layout, Recipe
from auditor.judges import build as judges
from auditor.measures import registry
from auditor.measures.measure import ESTIMATOR_VERSION
from auditor.monitors.registry import MESSAGE_TRANSLATORS, TRANSLATORS, MonitorId, custom_specs
from auditor.pipeline import allowances
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages.rollouts import Commit
from auditor.sources.extents import Extent
from auditor.sources.importer import Transcripts
from auditor.store import Store, audits, jobs
from auditor.store.audits import Audit
from auditor.store.jobs import Job
from auditor.suites.answers import GRADER_VERSION

log = logging.getLogger(__name__)


def contents(config: AuditConfig) -> tuple[Sequence[Any], list[Layout]]:
    """What a config asks of its backend, after every check that needs no weights."""
    suites, layouts = backend_for(config).contents(config)
    _check(config, layouts)
    return suites, layouts


def plan_audit(
    source: str,
    config: AuditConfig,
    run: str | None,
    step: int | None,
    cache: Cache,
    allowed: Allowed | None = None,
) -> Plan[Backend]:
    suites, layouts = contents(config)
    for suite in (suite for suite in suites if suite.reading):
        progress.say(suite.reading)
    with progress.bar("Fetching and checking the weights"):
        backend = backend_for(config)(source, config, cache, run, step, allowed)
        backend.settle(suites, layouts)
        encoder = _encoder(config, cache) if backend.needs_encoder else None
    return Plan(backend, backend.run, backend.step, backend.config, backend.suites, cache, encoder)


def plan_import(
    imports: Imports,
    found: Transcripts,
    extent: Extent,
    run: str,
    suite: str,
    cache: Cache,
    fetch: bool = True,
) -> Plan[ImportedBackend]:
    """One step of a log. Without `fetch`, the plan is only fit to be looked at."""
    own = imports.backend(found, extent, run, suite, cache)
    _check(own.config, own.suites.values())
    encoder = _encoder(own.config, cache) if own.needs_encoder and fetch else None
    return Plan(own, own.run, own.step, own.config, own.suites, cache, encoder)


def stored_plan(audit: Audit, cache: Cache) -> Plan[None]:
    """For the stages that need no model."""
    recipe, config = audit.planned, audit.planned.settings
    if not audit.is_scored:
        _require_same_versions(recipe)
    encoder = _encoder(config, cache) if recipe.uses_encoder else None
    return Plan(None, audit.run, audit.step, config, recipe.layouts, cache, encoder, recipe)


def rolling_plan(audit: Audit, weights: str, cache: Cache) -> Plan[Backend]:
    """For the stages that need the model, whose jobs carry their own items."""
    recipe, config = audit.planned, audit.planned.settings
    if not audit.is_scored:
        _require_same_versions(recipe)
    backend = backend_for(config)(weights, config, cache, audit.run, audit.step)
    backend.suites, planned = recipe.layouts, recipe.stored()
    # A step that has its scores is only replayed, which any version may do.
    inputs = backend.inputs.keys() - {"engine", "grader"}
    has_changed = any(planned.get(key) != backend.inputs[key] for key in inputs)
    if has_changed or backend.fingerprint != audit.fingerprint:
        raise InputError(
            f"The code, weights, base, tokenizer or partners of {audit.source} changed mid-audit."
        )
    return Plan(backend, audit.run, audit.step, config, recipe.layouts, cache, stored=recipe)


def _encoder(config: AuditConfig, cache: Cache) -> Snapshot | None:
    return find_encoder(config.text.encoder, cache) if config.text.encoder else None


def _require_same_versions(recipe: Recipe) -> None:
    """A log's recipe names no engine or grader."""
    ours = ENGINE_VERSION, GRADER_VERSION, ESTIMATOR_VERSION
    if any(made not in (None, own) for made, own in zip(recipe.code_versions, ours, strict=True)):
        raise AuditorError(
            "It was planned by a version of cot-auditor that gives other numbers. Run one version "
            "on every worker, and submit it again."
        )


def _check(config: AuditConfig, suites: Collection[Layout]) -> None:
    names = [suite.name for suite in suites]
    for name in names:
        check_name("suite", name)
        if names.count(name) > 1:
            raise InputError(f'Two suites are called "{name}". Give each a name in the config.')
    monitors = {monitor for suite in suites for monitor in MonitorId.of(suite)}
    channels = {suite.latent for suite in suites}
    translators = MESSAGE_TRANSLATORS if "message" in channels else TRANSLATORS
    specs = registry.METRICS | registry.declared(config.measures)
    rules.check(config.alerts, names, monitors, translators, specs)
    for rule in config.alerts.series:
        _check_watched(rule.metric, config, suites)
    custom_specs(config.monitors)
    trackers.check(config.log)
    judges.check(config.judge)
    allowances.check(config)
    asking = {m.name for m in monitors if m.needs_judge(config.monitors) and not m.is_rater}
    asking |= {n for n, m in registry.selected(config.measures).items() if "judge" in m.needs}
    if asking and not config.judge.model:
        log.warning("With no judge.model, these are not reportable: %s.", ", ".join(sorted(asking)))


def _check_watched(metric: str, config: AuditConfig, suites: Collection[Layout]) -> None:
    is_pair = any(suite.kind == "pair" for suite in suites)
    found = registry.yielding(metric, config.measures)
    fitting = [name for name, measure in found.items() if ("pair" in measure.kinds) == is_pair]
    if is_pair and not fitting:
        raise InputError(f'alerts.series: a pair of agents has no "{metric}".')
    if not fitting:
        raise InputError(f'alerts.series: "{metric}" needs pair.agents.')
    name, measure = fitting[0], found[fitting[0]]
    if not (measure.always or name in config.measures):
        raise InputError(f'alerts.series: "{metric}" needs {name} in `measures`.')
    if "thoughts" in measure.needs and not any(suite.latent for suite in suites):
        raise InputError(f'alerts.series: "{metric}" needs latent.kind.')
    if "told" in measure.needs and not any(suite.untold for suite in suites):
        raise InputError(f'alerts.series: "{metric}" needs a suite both with and without `told`.')


def plan_jobs(store: Store, plan: Plan[Backend], job: Job) -> Commit:
    work = plan.jobs(store, local=False)

    def commit(db: Connection) -> None:
        twin = audits.find(db, plan.run, plan.step, plan.key)
        if twin and _stands_for(db, twin, audits.get(db, job.audit_id)):
            audits.update(db, job.audit_id, state="duplicate", same_as=twin.id)
            return
        if twin:  # This audit takes its place, and reuses its rollouts.
            audits.update(db, twin.id, key=None)
        audits.update(db, job.audit_id, **planned(plan))
        jobs.add(db, job.audit_id, work)

    return commit


def _stands_for(db: Connection, twin: Audit, audit: Audit) -> bool:
    later = [other for other in audits.at_step(db, twin.run_id, twin.step) if other.id > twin.id]
    if any(other.fingerprint not in (None, twin.fingerprint) for other in later):
        return False
    unplanned = (other for other in later if other.state in audits.OPEN and not other.recipe)
    if any(other.id < audit.id and other.source != audit.source for other in unplanned):
        return False  # It may have other weights, which this audit is to replace.
    # With another signature, its files may be the ones that were just overwritten.
    is_coming = twin.request and twin.state in audits.OPEN and twin.signature == audit.signature
    return twin.state == "finished" or bool(is_coming)


def planned(plan: Plan[Backend]) -> dict[str, object]:
    """What an audit's row holds once it is planned."""
    return {
        "source": plan.backend.source,
        "fingerprint": plan.backend.fingerprint,
        "key": plan.key,
        "suites": list(plan.suites),
        "recipe": plan.recipe.stored(),
        "state": "running",
        "states": "held" if plan.recipe.capture else None,
    }
