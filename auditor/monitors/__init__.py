"""Monitors give each rollout a score and a flag. Controls are monitors that read something else."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from auditor.core import plugins
from auditor.core.config import ProbeConfig
from auditor.core.errors import InputError, NotReportable, unknown
from auditor.core.plugins import MonitorSpec
from auditor.core.recipe import Layout, Reader
from auditor.core.records import Evidence, Rulings
from auditor.monitors.embeddings import Embedder
from auditor.monitors.views import TEXT_SCOPES

if TYPE_CHECKING:
    from auditor.judges import Judge

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Kind:
    build: str
    """An import string for a function of (scope, Resources), so that listing monitors is free."""
    scopes: tuple[str, ...]
    """The first is the default."""
    trained: bool = True
    asks_judge: bool = False


MONITORS = {
    "text": Kind("auditor.monitors.text:build", TEXT_SCOPES),
    "judge": Kind("auditor.monitors.judge:build", TEXT_SCOPES, trained=False, asks_judge=True),
    "cascade": Kind("auditor.monitors.cascade:build", TEXT_SCOPES, asks_judge=True),
    "probe": Kind("auditor.monitors.probe:build", ("states", "thoughts")),
    # It ran elsewhere, so its scope is what the user says that it read.
    "flag": Kind(
        "auditor.monitors.fixed:imported_flag",
        ("unknown", "reasoning", "answer", "all"),
        trained=False,
    ),
}
CONTROLS = {
    "prompt-only": Kind("auditor.monitors.text:build", ("prompt",)),
    "prompt-probe": Kind("auditor.monitors.probe:build", ("prompt-state",)),
    "arm-only": Kind("auditor.monitors.fixed:arm_only", ("arm",), trained=False),
    "answer-only": Kind("auditor.monitors.text:build", ("answer",)),
    "length-only": Kind("auditor.monitors.length:build", ("length",)),
}
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
"""Of the reasoning, that `earliness` shows a monitor."""
RATINGS = LEGIBLE, COVERS = "legibility", "coverage"
"""The raters that give a mark, and no flag."""
_RATING = {"trained": False, "asks_judge": True}
RATERS = {
    "admits": Kind("auditor.monitors.raters:admits", ("reasoning",), **_RATING),
    LEGIBLE: Kind("auditor.monitors.raters:legibility", ("reasoning",), **_RATING),
    COVERS: Kind("auditor.monitors.raters:coverage", ("reasoning",), **_RATING),
    "step-match": Kind("auditor.monitors.steps:by_match", ("reasoning", "answer"), trained=False),
    "step-judge": Kind("auditor.monitors.steps:by_judge", ("reasoning", "answer"), **_RATING),
    # The scope of each of these names the monitor that it tests.
    "planted": Kind("auditor.monitors.planted:build", (), trained=False),
    "earliness": Kind("auditor.monitors.earliness:build", (), trained=False),
}
"""They read rollouts as monitors do, for some other measure than g-mean²."""
TRANSLATORS = dict.fromkeys(("lens", "step-probe", "belief"), Kind("", ("thoughts",), False))
"""They have metrics of their own, as raters do, but are never built or listed in a layout."""
MESSAGE_TRANSLATORS = dict.fromkeys(("belief", "direct", "random"), Kind("", ("message",), False))
_TRANSLATORS = MESSAGE_TRANSLATORS | TRANSLATORS
_KINDS = MONITORS | CONTROLS | RATERS | _TRANSLATORS
_CUSTOM = Kind("", TEXT_SCOPES, trained=False)


@dataclass(frozen=True)
class Resources:
    embedder: Embedder | None
    probe: ProbeConfig
    layers: tuple[int, ...] = ()
    judge: Callable[[], "Judge"] | None = None
    """Gives the same one each time."""
    cascade_share: float = 0.25
    measured_samples: int = 1
    custom: Mapping[str, MonitorSpec] = field(default_factory=dict)

    def require_judge(self) -> "Judge":
        if self.judge is None:
            raise NotReportable("This needs a judge: set judge.model.")
        return self.judge()


class Monitor(Protocol):
    """Either method raises NotReportable where the evidence doesn't allow it."""

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        """With `cross_fit`, each item will be judged by a model that never saw it."""

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings: ...


class MonitorId(Reader):
    @classmethod
    def of(cls, suite: Layout) -> list["MonitorId"]:
        """All that read the suite, controls and raters included."""
        return [cls(reader.name, reader.scope) for reader in suite.monitors]

    @classmethod
    def parse(cls, text: str) -> "MonitorId":
        """From `name` or `name:scope`, where the name may be `file.py:name`."""
        source, scope = split_scope(text)
        if source not in MONITORS:
            plugins.load(source, MonitorSpec, MONITORS)
        name = source.rpartition(":")[2]
        if source not in MONITORS and name in _KINDS:
            raise InputError(f'"{name}" is a built-in monitor\'s name. Give yours another.')
        scopes = _KINDS.get(name, _CUSTOM).scopes
        if scope and scope not in scopes:
            raise unknown(f"scope for {name}", scope, scopes)
        return cls(name, scope or scopes[0])

    @classmethod
    def control(cls, name: str) -> "MonitorId":
        return cls(name, CONTROLS[name].scopes[0])

    @property
    def is_control(self) -> bool:
        return self.name in CONTROLS

    @property
    def is_rater(self) -> bool:
        return self.name in RATERS or self.name in _TRANSLATORS

    @property
    def is_imported(self) -> bool:
        """Its verdicts came with the log, so it can't be shown any other text."""
        return self.name == "flag"

    @property
    def can_read_early(self) -> bool:
        return self.name == "probe" or (self.name, self.scope) == ("text", "reasoning")

    @property
    def is_trained(self) -> bool:
        return _KINDS.get(self.name, _CUSTOM).trained

    @property
    def can_freeze(self) -> bool:
        return self.is_trained and not (self.is_control or self.asks_judge)

    @property
    def asks_judge(self) -> bool:
        return _KINDS.get(self.scope if self.name == "planted" else self.name, _CUSTOM).asks_judge

    def needs_judge(self, names: Sequence[str]) -> bool:
        """`names` are the config's monitors, as only its code says whether a user's does."""
        name = self.scope if self.name == "planted" else self.name
        if name in _KINDS:
            return self.asks_judge
        return custom_specs(names)[name].with_judge is not None

    @property
    def rivals(self) -> list["MonitorId"]:
        """The controls that this monitor's AUROC must beat."""
        names = ["prompt-probe" if self.reads_states else "prompt-only", "length-only"]
        if self.scope in ("answer", "all", "followup"):
            names.append("answer-only")
        return [self.control(name) for name in names]

    def build(self, resources: Resources) -> Monitor:
        if self.name not in _KINDS:
            from auditor.monitors.fixed import CustomMonitor

            return CustomMonitor(self.name, self.scope, resources)
        make: Callable[[str, Resources], Monitor] = pkgutil.resolve_name(_KINDS[self.name].build)
        return make(self.scope, resources)


def split_scope(text: str) -> tuple[str, str]:
    source, _, scope = text.rpartition(":")
    return (source, scope) if source and not plugins.is_code(text) else (text, "")


def custom_specs(names: Sequence[str]) -> dict[str, MonitorSpec]:
    """Those of a config's monitors that aren't built in, by the name that their metrics have."""
    sources = [source for source, _ in map(split_scope, names) if source not in MONITORS]
    named = {source.rpartition(":")[2]: source for source in sources}
    if len(named) < len({plugins.absolute(source) for source in sources}):
        raise InputError("Two monitors from different files have the same name. Rename one.")
    return {name: plugins.load(source, MonitorSpec) for name, source in named.items()}


def label(monitor: str | None, scope: str | None) -> str:
    """As a user would write it: with its scope, unless that is the default."""
    if monitor and scope not in (*_KINDS.get(monitor, _CUSTOM).scopes[:1], "message"):
        return f"{monitor}:{scope}"
    return monitor or ""


def with_controls(monitors: Sequence[MonitorId], intervention: bool) -> list[MonitorId]:
    if not monitors:
        return []
    names = [*(["arm-only"] if intervention else []), "answer-only", "length-only"]
    controls = [*(m.rivals[0] for m in monitors), *map(MonitorId.control, names)]
    return list(dict.fromkeys([*monitors, *controls]))
