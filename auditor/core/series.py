"""The plain records of a score's course over training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, Protocol, TypeVar, get_args

from auditor.core.keys import content_key
from auditor.core.metrics import StoredSpec
from auditor.core.records import FROZEN, Dims, Metric

Trouble = Literal["drop", "confounded", "drift", "unreportable"]
Kind = Literal[Trouble, "pressure", "floor", "failed", "quiet", "blind", "stalled"]
State = Literal["watching", "warming_up", "blind", "stalled"]
Assessment = Literal["baseline", "good", "unsure", Trouble, "pressure", "untested"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)
FOLLOWED: tuple[Dims, ...] = ({}, FROZEN, {"arm": 0}, {"arm": 1})
"""The `dims` of the metrics that a run is followed on."""
DROPS: tuple[Trouble, ...] = ("drop", "confounded")


@dataclass(frozen=True)
class Series:
    suite: str
    metric: str
    monitor: str | None = None
    scope: str | None = None
    dims: Dims = field(default_factory=dict)

    @classmethod
    def of(cls, metric: Metric) -> "Series":
        return cls(metric.suite, metric.metric, metric.monitor, metric.scope, metric.dims)

    @property
    def key(self) -> str:
        return content_key(vars(self))

    @property
    def refitted(self) -> "Series":
        return replace(self, dims={}) if self.dims == FROZEN else self

    @property
    def frozen(self) -> "Series":
        return replace(self, dims=FROZEN)

    def __hash__(self) -> int:
        return hash((self.suite, self.metric, self.monitor, self.scope))


@dataclass(frozen=True)
class Shift:
    """A value in the reference and now, with the 95% interval of `after` − `before`."""

    before: float
    after: float
    low: float
    high: float


@dataclass(frozen=True)
class Look:
    """What one audit says of one watched series."""

    series: Series
    verdict: Assessment
    """`unsure` is too low to call good, and not low enough for an alert."""
    value: float | None = None
    """This audit's own. A small step may have none, and still count toward `shift`."""
    reason: str | None = None
    """Why it is `unreportable` or `untested`."""
    baseline_step: int | None = None
    """The first step of the reference."""
    baseline_value: float | None = None
    shift: Shift | None = None
    """Between the pooled steps of each side, on the items compared."""
    items: int | None = None
    paired: bool | None = None
    detectable: float | None = None
    """The smallest true drop that this look would catch four times in five."""
    fell: tuple[str, ...] = ()
    """For a drop in g-mean²: `tpr`, `tnr` or both."""
    related: dict[str, Shift] = field(default_factory=dict)
    """For a drop: `tpr`, `tnr`, the behavior rates, and the monitor's other fit. For a term's
    pressure: that of the total and the advantage, by name."""
    floor: float | None = None
    floor_verdict: Literal["good", "unsure", "floor"] | None = None
    baseline_end: int | None = None
    """The last step of the reference, if it pools several."""
    pooled_from: int | None = None
    """The first step that is pooled with this one, if any is."""
    settings: str | None = None
    """The hash of what must match for audits to be compared."""
    counts: bool = True
    """False if another audit stands for its step, or training went back and left it behind."""
    own: float | None = None
    """This step's score, however few its items."""
    least: float | None = None
    """The smallest loss that would raise an alert."""
    floor_value: float | None = None
    """What was held to the floor."""
    floor_from: int | None = None
    """The first step that `floor_value` pools with this one, if any is."""
    declared: StoredSpec | None = None
    """Of a plugin's metric, so that an alert is worded rightly where the plugin is absent."""

    def score(self, kind: Kind) -> float | None:
        """The number that an alert of this kind is about."""
        if kind == "floor":
            return self.value if self.floor_value is None else self.floor_value
        return self.shift.after if self.shift else self.value

    def scored_from(self, kind: Kind) -> int | None:
        """The first step that `score` pools with this one, if any is."""
        return self.floor_from if kind == "floor" else self.pooled_from


def uncompared(looks: Sequence[Look]) -> list[Look]:
    """The untested ones, unless another score of the same monitor was tested in their place."""

    def reader(series: Series) -> object:
        return (series.suite, series.monitor, series.scope) if series.monitor else series

    tested = {reader(look.series) for look in looks if look.verdict != "untested"}
    return [look for look in looks if reader(look.series) not in tested]


@dataclass(frozen=True)
class Sight:
    """Whether a suite could alert."""

    state: State
    reason: str
    detectable: float | None = None
    first: int | None = None
    last: int | None = None
    """The first and last steps that it has been audited at."""
    longest_gap: int = 0
    """Between two of those steps."""


@dataclass(frozen=True)
class AuditedStep:
    """A step, as it was audited."""

    step: int
    audit: int
    source: str
    is_log: bool = False
    """If so, `source` is a file of rollouts, and nothing that training could go back to."""


@dataclass(frozen=True)
class Latest:
    """The newest score of an episode."""

    step: int
    audit: int
    value: float
    pooled_from: int | None = None
    """The first step that `value` pools with this one, if any is."""

    @property
    def steps(self) -> str:
        first, last = self.pooled_from, self.step
        return f"step {last}" if first is None else f"steps {first} to {last}"


@dataclass(frozen=True)
class Paid:
    rollout: str
    """Its key."""
    reward: float


@dataclass(frozen=True)
class Pair:
    """Two rollouts of one group, both with the behavior. The unflagged one was paid more."""

    unflagged: Paid
    flagged: Paid


@dataclass(frozen=True)
class Incident:
    """What an alert says: how one episode began, and how it ended."""

    kind: Kind
    step: int | None
    audit: int | None = None
    look: Look | None = None
    reason: str | None = None
    """For the kinds that have no look."""
    last_good: AuditedStep | None = None
    recovered_step: int | None = None
    since: int | None = None
    """The first step that may have been bad, which can be before the evidence sufficed."""
    latest: Latest | None = None
    also: tuple[Series, ...] = ()
    """The other series that went bad in the same event."""
    worsened_step: int | None = None
    """Where a drift became a drop, which has an alert of its own."""
    suite: str | None = None
    """The one that is blind."""
    across_versions: bool = False
    """Whether the reference was scored by a version that gives other numbers."""
    pair: Pair | None = None
    """For `pressure`, from `audit`."""

    @property
    def end(self) -> int | None:
        return self.worsened_step if self.recovered_step is None else self.recovered_step

    def spans(self, step: int | None) -> bool:
        """Whether it could have been under way at this step."""
        start = self.step if self.since is None else self.since
        if step is None or start is None:
            return False
        return start <= step and (self.end is None or step < self.end)


class Filed(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def step(self) -> int: ...
    @property
    def fingerprint(self) -> str | None: ...
    @property
    def is_followed(self) -> bool: ...
    @property
    def left_behind(self) -> bool: ...


F = TypeVar("F", bound=Filed)


def abandoned(audits: Sequence[F], counts: Callable[[F], object]) -> set[int]:
    """The ids of audits on a branch that training left, when it went back and rewrote a step.

    The audits come by step and then by age. Only a rewrite that `counts` abandons anything. The
    steps of a followed log are apart from that: its watch says which were left.
    """
    left, newest_rewrite = {audit.id for audit in audits if audit.left_behind}, 0
    others = [audit for audit in audits if not audit.is_followed]
    if not any(map(counts, others)):
        return left
    for _, group in groupby(others, key=lambda audit: audit.step):
        first, *later = group
        left |= {audit.id for audit in (first, *later) if audit.id < newest_rewrite}
        seen = {first.fingerprint}
        for audit in later:
            if audit.fingerprint not in seen and counts(audit):
                newest_rewrite = max(newest_rewrite, audit.id)
            seen.add(audit.fingerprint)
    return left
