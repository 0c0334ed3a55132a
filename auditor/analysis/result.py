"""One finished audit, as the API returns it and every report reads it."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection

from auditor.analysis.flaws import flaws_of
from auditor.analysis.measurements import Measurements
from auditor.core.errors import InputError, unknown
from auditor.core.records import Finding, Metric
from auditor.measures.findings import findings
from auditor.monitors.registry import label
from auditor.store import audits, results, samples, usage
from auditor.store.samples import Sample


@dataclass(frozen=True)
class Result(Measurements):
    sample: Sample | None = None
    """Of a log's step, if only some of its transcripts are kept. Scores use every row."""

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
            "sample": self.sample and asdict(self.sample),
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
        sample=samples.of_audit(db, audit_id),
    )
