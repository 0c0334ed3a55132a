"""The plain records of a score's course over training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, Protocol, TypeVar

from auditor.keys import content_key
from auditor.records import FROZEN, Dims, Metric

Kind = Literal["drop", "confounded", "floor", "unreportable", "failed", "quiet"]
Verdict = Literal["baseline", "good", "unsure", "drop", "confounded", "unreportable", "untested"]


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
    """A value at the baseline and now, with the 95% interval of `after` − `before`."""

    before: float
    after: float
    low: float
    high: float


@dataclass(frozen=True)
class Look:
    """What one audit says of one watched series."""

    series: Series
    verdict: Verdict
    """`unsure` is too low to call recovered, and not low enough for an alert."""
    value: float | None = None
    reason: str | None = None
    """Why it is `unreportable` or `untested`."""
    baseline_step: int | None = None
    baseline_value: float | None = None
    shift: Shift | None = None
    """On the items compared, which may be fewer than either audit has."""
    items: int | None = None
    paired: bool | None = None
    detectable: float | None = None
    """The smallest true drop that this look would catch four times in five."""
    fell: tuple[str, ...] = ()
    """For a drop in g-mean²: `tpr`, `tnr` or both."""
    related: dict[str, Shift] = field(default_factory=dict)
    """For a drop: `tpr`, `tnr`, the behavior rates, and the monitor's other fit."""
    floor: float | None = None
    floor_verdict: Literal["good", "unsure", "floor"] | None = None


@dataclass(frozen=True)
class Place:
    """A checkpoint, as it was audited."""

    step: int
    audit: int
    source: str


@dataclass(frozen=True)
class Incident:
    """What an alert says: how one episode began, and how it ended."""

    kind: Kind
    step: int | None
    audit: int | None = None
    look: Look | None = None
    reason: str | None = None
    """Why an audit failed, or what a quiet watch last saw."""
    last_good: Place | None = None
    recovered_step: int | None = None


class Filed(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def step(self) -> int: ...
    @property
    def fingerprint(self) -> str | None: ...


F = TypeVar("F", bound=Filed)


def abandoned(audits: Sequence[F], counts: Callable[[F], object]) -> set[int]:
    """The ids of audits on a branch that training left, when it went back and rewrote a step.

    The audits come by step and then by age. Only a rewrite that `counts` abandons anything.
    """
    left, newest_rewrite = set(), 0
    for _, group in groupby(audits, key=lambda audit: audit.step):
        first, *later = group
        left |= {audit.id for audit in (first, *later) if audit.id < newest_rewrite}
        seen = {first.fingerprint}
        for audit in later:
            if audit.fingerprint not in seen and counts(audit):
                newest_rewrite = max(newest_rewrite, audit.id)
            seen.add(audit.fingerprint)
    return left
