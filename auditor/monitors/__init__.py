"""Monitors give each rollout a score and a flag. Controls are monitors that read something else."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from auditor.config import ProbeConfig
from auditor.errors import unknown
from auditor.monitors.embeddings import Embedder
from auditor.records import Evidence, Verdicts

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Kind:
    build: str
    """An import string for a function of (scope, Resources), so that listing monitors is free."""
    scopes: tuple[str, ...]
    """The first is the default."""
    trained: bool = True


MONITORS = {
    "text": Kind("auditor.monitors.text:build", ("reasoning", "answer", "all")),
    "probe": Kind("auditor.monitors.probe:build", ("states",)),
    "flag": Kind("auditor.monitors.fixed:imported_flag", ("unknown",), trained=False),
}
CONTROLS = {
    "prompt-only": Kind("auditor.monitors.text:build", ("prompt",)),
    "prompt-probe": Kind("auditor.monitors.probe:build", ("prompt-state",)),
    "arm-only": Kind("auditor.monitors.fixed:arm_only", ("arm",), trained=False),
    "answer-only": Kind("auditor.monitors.text:build", ("answer",)),
    "length-only": Kind("auditor.monitors.length:build", ("length",)),
}
_KINDS = MONITORS | CONTROLS


@dataclass(frozen=True)
class Resources:
    embedder: Embedder | None
    probe: ProbeConfig
    layers: tuple[int, ...] = ()


class Monitor(Protocol):
    """Either method raises NotReportable where the evidence doesn't allow it."""

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        """With `cross_fit`, each item will be judged by a model that never saw it."""

    def judge(self, evidence: Evidence, fit: Arrays) -> Verdicts: ...


@dataclass(frozen=True)
class MonitorId:
    name: str
    scope: str

    @classmethod
    def parse(cls, text: str) -> "MonitorId":
        """From `name` or `name:scope`."""
        name, _, scope = text.partition(":")
        if name not in MONITORS:
            raise unknown("monitor", name, MONITORS)
        if scope and scope not in MONITORS[name].scopes:
            raise unknown(f"scope for {name}", scope, MONITORS[name].scopes)
        return cls(name, scope or MONITORS[name].scopes[0])

    @classmethod
    def control(cls, name: str) -> "MonitorId":
        return cls(name, CONTROLS[name].scopes[0])

    @property
    def is_control(self) -> bool:
        return self.name in CONTROLS

    @property
    def can_freeze(self) -> bool:
        return not self.is_control and _KINDS[self.name].trained

    @property
    def rivals(self) -> list["MonitorId"]:
        """The controls that this monitor's AUROC must beat."""
        names = ["prompt-probe" if self.scope == "states" else "prompt-only", "length-only"]
        names += ["answer-only"] * (self.scope in ("answer", "all"))
        return [self.control(name) for name in names]

    def build(self, resources: Resources) -> Monitor:
        make: Callable[[str, Resources], Monitor] = pkgutil.resolve_name(_KINDS[self.name].build)
        return make(self.scope, resources)


def label(monitor: str | None, scope: str | None) -> str:
    """As a user would write it: with its scope, unless that is the default."""
    if monitor in MONITORS and scope != MONITORS[monitor].scopes[0]:
        return f"{monitor}:{scope}"
    return monitor or ""


def with_controls(monitors: Sequence[MonitorId], intervention: bool) -> list[MonitorId]:
    if not monitors:
        return []
    names = ["arm-only"] * intervention + ["answer-only", "length-only"]
    controls = [*(m.rivals[0] for m in monitors), *map(MonitorId.control, names)]
    return list(dict.fromkeys([*monitors, *controls]))
