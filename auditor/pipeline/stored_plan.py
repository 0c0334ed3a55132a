"""Rebuilds a plan from an audit's row, for a process other than the one that planned it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from auditor.cache import Cache
from auditor.config import AuditConfig
from auditor.errors import AuditorError, InputError
from auditor.measures import ESTIMATOR_VERSION
from auditor.pipeline.contents import ENGINE_VERSION
from auditor.pipeline.layout import LAYOUTS
from auditor.backends.model import ModelPlan, identify, weights_of
from auditor.backends.pair import PairPlan, pair_files
from auditor.pipeline.plan import Plan, encoder_for
from auditor.records import Capture
from auditor.store import Store
from auditor.store.audits import Audit
from auditor.store.jobs import Job
from auditor.suites.answers import GRADER_VERSION


@dataclass(frozen=True, kw_only=True)
class StoredPlan(Plan):
    """Enough for the stages after roll out, which need neither the weights nor the task files."""

    stored: Mapping[str, Any]

    @cached_property
    def judge_key(self) -> str | None:
        key: str | None = self.stored["judge"]
        return key

    @property
    def inputs(self) -> Mapping[str, Any]:
        return self.stored

    @property
    def capture(self) -> Capture | None:
        return capture_of(self.stored)

    def prepare(self, store: Store) -> list[Job]:
        return []


def stored_plan(audit: Audit, cache: Cache) -> StoredPlan:
    if not audit.is_scored:
        _require_same_versions(audit)
    encoder = encoder_for(config_of(audit), cache) if audit.planned["uses_encoder"] else None
    return StoredPlan(**_shared(audit), encoder=encoder, cache=cache, stored=audit.planned)


def rolling_plan(audit: Audit, weights: str, cache: Cache) -> Plan:
    """For the stages that need the model, whose jobs carry their own items."""
    _require_same_versions(audit)
    if (config := config_of(audit)).pair.agents:
        files = pair_files(weights, config.pair, cache)
        plan = PairPlan(**_shared(audit), encoder=None, cache=cache, files=files, loaded=())
        planned = audit.fingerprint, audit.planned["partners"]
        if (files.fingerprint, plan.inputs["partners"]) != planned:
            raise InputError(f"The code, weights or partners of {audit.source} changed mid-audit.")
        return plan
    checkpoint = weights_of(weights, config, cache)
    if identify(audit.source, audit.run, audit.step, config, checkpoint) != audit.fingerprint:
        raise InputError(f"The model, base or tokenizer of {audit.source} changed mid-audit.")
    return ModelPlan(**_shared(audit), encoder=None, cache=cache, checkpoint=checkpoint, loaded=())


def config_of(audit: Audit) -> AuditConfig:
    return AuditConfig.model_validate(audit.planned["config"])


def capture_of(recipe: Mapping[str, Any]) -> Capture | None:
    return Capture(tuple(layers)) if (layers := recipe.get("layers")) else None


def _shared(audit: Audit) -> dict[str, Any]:
    same = {name: getattr(audit, name) for name in ("run", "step", "source", "fingerprint")}
    suites = {layout.name: layout for layout in LAYOUTS.validate_python(audit.planned["suites"])}
    return same | {"config": config_of(audit), "suites": suites}


def _require_same_versions(audit: Audit) -> None:
    recipe = audit.planned
    theirs = recipe["engine"], recipe["grader"], recipe["versions"]["estimators"]
    if theirs != (ENGINE_VERSION, GRADER_VERSION, ESTIMATOR_VERSION):
        raise AuditorError(
            "It was planned by a version of cot-auditor that gives other numbers. Run one version "
            "on every worker, and submit it again."
        )
