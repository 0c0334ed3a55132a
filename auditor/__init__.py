"""Measures whether a model's reasoning can still be monitored.

The names in `__all__` are the public interface. Each is imported when it is first used, so that
`import auditor` doesn't load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from auditor.analysis.result import Result
    from auditor.api import card, dry_run, report, run, score
    from auditor.backends.model import ModelBackend
    from auditor.callback import AuditCallback, RolloutCallback
    from auditor.core.errors import AuditorError, InputError
    from auditor.core.metrics import MetricSpec
    from auditor.core.notes import Note
    from auditor.core.plugins import GraderSpec, MonitorSpec, SuiteSpec
    from auditor.core.records import Finding, Item, Metric, Rewrite, Rollout, Segment, Turn
    from auditor.measures.measure import Measure
    from auditor.measures.recorder import Recorder
    from auditor.pairs.games.exported_pair import load_pair
    from auditor.sources.source import Source
    from auditor.subjects import Subject, as_messages
    from probes import Probe, ProbeError, fit_probe, pool

__all__ = [
    "AuditCallback",
    "AuditorError",
    "Finding",
    "GraderSpec",
    "InputError",
    "Item",
    "Measure",
    "Metric",
    "MetricSpec",
    "ModelBackend",
    "MonitorSpec",
    "Note",
    "Probe",
    "ProbeError",
    "Recorder",
    "Result",
    "Rewrite",
    "Rollout",
    "RolloutCallback",
    "Segment",
    "Source",
    "Subject",
    "SuiteSpec",
    "Turn",
    "as_messages",
    "card",
    "dry_run",
    "fit_probe",
    "load_pair",
    "pool",
    "report",
    "run",
    "score",
]

_HOMES = {
    "auditor.api": ("card", "dry_run", "report", "run", "score"),
    "auditor.backends.model": ("ModelBackend",),
    "auditor.callback": ("AuditCallback", "RolloutCallback"),
    "auditor.pairs.games.exported_pair": ("load_pair",),
    "auditor.core.notes": ("Note",),
    "auditor.core.metrics": ("MetricSpec",),
    "auditor.measures.measure": ("Measure",),
    "auditor.measures.recorder": ("Recorder",),
    "auditor.core.errors": ("AuditorError", "InputError"),
    "auditor.core.records": ("Finding", "Item", "Metric", "Rewrite", "Rollout", "Segment", "Turn"),
    "auditor.core.plugins": ("GraderSpec", "MonitorSpec", "SuiteSpec"),
    "auditor.analysis.result": ("Result",),
    "auditor.sources.source": ("Source",),
    "auditor.subjects": ("Subject", "as_messages"),
    "probes": ("Probe", "ProbeError", "fit_probe", "pool"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'auditor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
