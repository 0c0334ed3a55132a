"""The monitors, controls and raters by name, built in or a user's."""

import pkgutil
from collections.abc import Sequence
from functools import partial

from auditor.core import plugins
from auditor.core.errors import InputError, unknown
from auditor.core.plugins import TEXT_SCOPES, MonitorSpec
from auditor.core.recipe import Layout, Reader
from auditor.core.records import Metric
from auditor.monitors.monitor import Monitor, Resources, Untrained

_rating = partial(MonitorSpec, scopes=("reasoning",), asks_judge=True)
_STEP_SCOPES = ("reasoning", "answer")

MONITORS = {
    "text": MonitorSpec(build="auditor.monitors.text:build"),
    "judge": MonitorSpec(read="auditor.monitors.judge:read", asks_judge=True),
    "cascade": MonitorSpec(build="auditor.monitors.cascade:build", asks_judge=True),
    "probe": MonitorSpec(build="auditor.monitors.probe:build", scopes=("states", "thoughts")),
    # It ran elsewhere, so its scope is what the user says that it read.
    "flag": MonitorSpec(
        read="auditor.monitors.fixed:imported_flag",
        scopes=("unknown", "reasoning", "answer", "all"),
    ),
}
CONTROLS = {
    "prompt-only": MonitorSpec(build="auditor.monitors.text:build", scopes=("prompt",)),
    "prompt-probe": MonitorSpec(build="auditor.monitors.probe:build", scopes=("prompt-state",)),
    "arm-only": MonitorSpec(read="auditor.monitors.fixed:arm_only", scopes=("arm",)),
    "answer-only": MonitorSpec(build="auditor.monitors.text:build", scopes=("answer",)),
    "length-only": MonitorSpec(build="auditor.monitors.length:build", scopes=("length",)),
}
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
"""Of the reasoning, that `earliness` shows a monitor."""
RATINGS = LEGIBLE, COVERS = "legibility", "coverage"
"""The raters that give a mark, and no flag."""
RATERS = {
    "admits": _rating(read="auditor.monitors.raters:admits"),
    LEGIBLE: _rating(read="auditor.monitors.raters:legibility"),
    COVERS: _rating(read="auditor.monitors.raters:coverage"),
    "step-match": MonitorSpec(read="auditor.monitors.steps:by_match", scopes=_STEP_SCOPES),
    "step-judge": _rating(read="auditor.monitors.steps:by_judge", scopes=_STEP_SCOPES),
    # The scope of each of these names the monitor that it tests.
    "planted": MonitorSpec(read="auditor.monitors.planted:read", scopes=()),
    "earliness": MonitorSpec(read="auditor.monitors.earliness:read", scopes=()),
}
"""They read rollouts as monitors do, for some other measure than g-mean²."""
BUILT_IN = MONITORS | CONTROLS | RATERS
TRANSLATORS = ("lens", "step-probe", "belief")
"""They have metrics of their own, as raters do, but are never built or listed in a layout."""
MESSAGE_TRANSLATORS = ("belief", "direct")
_TRANSLATES = dict.fromkeys((*MESSAGE_TRANSLATORS, "random"), "message")
_TRANSLATES |= dict.fromkeys(TRANSLATORS, "thoughts")


class MonitorId(Reader):
    @classmethod
    def of(cls, suite: Layout) -> list["MonitorId"]:
        """All that read the suite, controls and raters included."""
        return [cls(reader.name, reader.scope) for reader in suite.monitors]

    @classmethod
    def behind(cls, metric: Metric) -> "MonitorId":
        """The one that a monitor's metric is of."""
        return cls(str(metric.monitor), str(metric.scope))

    @classmethod
    def parse(cls, text: str) -> "MonitorId":
        """From `name` or `name:scope`, where the name may be `file.py:name`."""
        source, scope = split_scope(text)
        name, spec = source.rpartition(":")[2], _load(source)
        if scope and scope not in spec.scopes:
            raise unknown(f"scope for {name}", scope, spec.scopes)
        return cls(name, scope or spec.scopes[0])

    @classmethod
    def control(cls, name: str) -> "MonitorId":
        return cls(name, CONTROLS[name].scopes[0])

    @property
    def is_control(self) -> bool:
        return self.name in CONTROLS

    @property
    def is_rater(self) -> bool:
        return self.name in RATERS or self.name in _TRANSLATES

    @property
    def is_imported(self) -> bool:
        """Its verdicts came with the log, so it can't be shown any other text."""
        return self.name == "flag"

    @property
    def can_read_early(self) -> bool:
        return self.name == "probe" or (self.name, self.scope) == ("text", "reasoning")

    @property
    def is_trained(self) -> bool:
        return self.name in BUILT_IN and BUILT_IN[self.name].build is not None

    @property
    def can_freeze(self) -> bool:
        return self.is_trained and not (self.is_control or self.asks_judge)

    @property
    def asks_judge(self) -> bool:
        """As far as its name tells, which is all that stored results hold."""
        return self.tested in BUILT_IN and BUILT_IN[self.tested].asks_judge

    def needs_judge(self, names: Sequence[str]) -> bool:
        """`names` are the config's monitors, as only its code says whether a user's does."""
        spec = BUILT_IN.get(self.tested) or custom_specs(names).get(self.tested)
        # A translator's scores are keyed like a monitor's, and it has no spec.
        return spec is not None and (spec.asks_judge or spec.with_judge is not None)

    @property
    def tested(self) -> str:
        """Its own name or, for the planted check, that of the monitor which it runs."""
        return self.scope if self.name == "planted" else self.name

    @property
    def rivals(self) -> list["MonitorId"]:
        """The controls that this monitor's AUROC must beat."""
        names = ["prompt-probe" if self.reads_states else "prompt-only", "length-only"]
        if self.scope in ("answer", "all", "followup"):
            names.append("answer-only")
        return [self.control(name) for name in names]

    def build(self, resources: Resources) -> Monitor:
        spec = BUILT_IN.get(self.name) or resources.custom[self.name]
        if spec.build:
            trained: Monitor = pkgutil.resolve_name(spec.build)(self.scope, resources)
            return trained
        if spec.read:
            return Untrained(partial(pkgutil.resolve_name(spec.read), self.scope, resources))
        from auditor.monitors.fixed import scored

        return Untrained(partial(scored, self.name, spec, self.scope, resources))


def split_scope(text: str) -> tuple[str, str]:
    source, _, scope = text.rpartition(":")
    return (source, scope) if source and not plugins.is_code(text) else (text, "")


def custom_specs(names: Sequence[str]) -> dict[str, MonitorSpec]:
    """Those of a config's monitors that aren't built in, by the name that their metrics have."""
    sources = [source for source, _ in map(split_scope, names) if source not in MONITORS]
    named = {source.rpartition(":")[2]: source for source in sources}
    if len(named) < len({plugins.absolute(source) for source in sources}):
        raise InputError("Two monitors from different files have the same name. Rename one.")
    return {name: _load(source) for name, source in named.items()}


def _load(source: str) -> MonitorSpec:
    if source in MONITORS:
        return MONITORS[source]
    name, spec = source.rpartition(":")[2], plugins.load(source, MonitorSpec, MONITORS)
    if name in BUILT_IN or name in _TRANSLATES:
        raise InputError(f'"{name}" is a built-in monitor\'s name. Give yours another.')
    if spec.build:  # Alerts and reports couldn't tell from its name that it was refitted.
        raise InputError(f'The monitor "{name}" can\'t be trained here. Fit it, and give `score`.')
    return spec


def label(monitor: str | None, scope: str | None) -> str:
    """As a user would write it: with its scope, unless that is the default."""
    if not monitor:
        return ""
    if monitor in BUILT_IN:
        usual = BUILT_IN[monitor].scopes[:1]
    else:
        usual = (_TRANSLATES.get(monitor, TEXT_SCOPES[0]),)
    return monitor if scope in (*usual, "message") else f"{monitor}:{scope}"


def with_controls(monitors: Sequence[MonitorId], intervention: bool) -> list[MonitorId]:
    if not monitors:
        return []
    names = [*(["arm-only"] if intervention else []), "answer-only", "length-only"]
    controls = [*(m.rivals[0] for m in monitors), *map(MonitorId.control, names)]
    return list(dict.fromkeys([*monitors, *controls]))
