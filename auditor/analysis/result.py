"""One finished audit, as the API returns it and every report reads it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from auditor.core.recipe import Recipe
from auditor.errors import InputError, unknown
from auditor.measures.findings import findings
from auditor.monitors import label
from auditor.records import Finding, Metric
from auditor.store import audits, results, usage


@dataclass(frozen=True)
class Result:
    run: str
    step: int
    audit: int
    """The audit's id, for `report`."""
    metrics: tuple[Metric, ...] = field(repr=False)
    """One headline for each suite, metric, monitor and scope."""
    breakdowns: tuple[Metric, ...] = field(repr=False)
    """The metrics that have `dims`: by layer, arm, hint or cut."""
    findings: tuple[Finding, ...]
    recipe: Mapping[str, Any] = field(repr=False)
    """What repeats the audit: its source and fingerprint, config and library versions."""
    usage: Mapping[str, Mapping[str, int]] = field(repr=False, default_factory=dict)
    """Calls and tokens, for a served `subject` and for the `judge`."""

    @cached_property
    def planned(self) -> Recipe:
        return Recipe.model_validate(self.recipe)

    @property
    def is_pair(self) -> bool:
        """Whether the subject is an agent pair."""
        return self.planned.is_pair

    def of_suite(self, suite: str) -> list[Metric]:
        """Its headlines, and then its breakdowns."""
        return [metric for metric in (*self.metrics, *self.breakdowns) if metric.suite == suite]

    def metric(
        self,
        name: str,
        monitor: str | None = None,
        *,
        suite: str | None = None,
        scope: str | None = None,
    ) -> Metric:
        """The one headline metric that fits. Among a monitor's scopes, its default is assumed."""
        found = list(self.metrics)
        for key, wanted in (
            ("metric", name),
            ("monitor", monitor),
            ("suite", suite),
            ("scope", scope),
        ):
            if key == "scope" and monitor and not wanted:
                found = [m for m in found if label(m.monitor, m.scope) == monitor] or found
            present = {str(getattr(metric, key)) for metric in found}
            if wanted is not None and wanted not in present:
                raise unknown(key, wanted, present)
            if wanted is None and len(present) > 1:
                raise InputError(f"Say which {key}'s {name}: {', '.join(sorted(present))}.")
            found = [metric for metric in found if wanted in (None, getattr(metric, key))]
        return found[0]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        from auditor.analysis.flaws import flaws_of  # It reads results, so it imports this module.

        flaws = [asdict(f) | {"title": f.title, "meaning": f.meaning} for f in flaws_of(self)]
        return {
            "run": self.run,
            "step": self.step,
            "audit": self.audit,
            "flaws": flaws,
            "metrics": [metric.to_dict() for metric in self.metrics],
            "breakdowns": [metric.to_dict() for metric in self.breakdowns],
            "findings": [asdict(finding) for finding in self.findings],
            "usage": dict(self.usage),
            "recipe": dict(self.recipe),
        }


def load_result(db: Connection, audit_id: int) -> Result:
    audit, metrics = audits.get(db, audit_id), results.metrics_of(db, audit_id)
    # Like verdicts, findings follow today's rule wherever the stored margins let it be applied.
    stored = (Finding(**finding) for finding in audit.findings or ())
    found = {(f.suite, f.monitor, f.scope): f for f in (*stored, *findings(metrics))}
    return Result(
        audit.run,
        audit.step,
        audit.id,
        tuple(metric for metric in metrics if not metric.dims),
        tuple(metric for metric in metrics if metric.dims),
        tuple(found.values()),
        {**(audit.recipe or {}), "fingerprint": audit.fingerprint},
        usage.of_audit(db, audit_id),
    )
