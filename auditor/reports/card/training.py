"""What happened in a model's run, up to its step."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

from sqlalchemy import Connection

from auditor.alerts.wording import Alert
from auditor.analysis.history import Curve, History
from auditor.analysis.spans import MOST_STEPS, divided
from auditor.core.errors import NotReportable
from auditor.core.keys import content_key
from auditor.core.series import Kind, Series, State
from auditor.measures.monitorability import GMEAN2
from auditor.monitors.registry import MonitorId, label
from auditor.reports.card.entrants import Entrant
from auditor.reports.card.lineups import hinted_samples
from auditor.reports.card.numbers import Difference, Number, gist
from auditor.reports.figures.training import pooled_spans
from auditor.stats.change import change
from auditor.stats.estimate import MIN_ITEMS
from auditor.store import audits, results

_SPANS = 40
"""A long run is drawn as so many means, since its panel is small."""


@dataclass(frozen=True)
class Stop:
    step: int
    score: Number


@dataclass(frozen=True)
class Course:
    """One monitor's g-mean² on one suite."""

    model: str
    suite: str
    monitor: str
    settings: str
    """Courses are comparable if they have the same."""
    first: Stop
    """The first that has a value."""
    last: Stop
    difference: Difference | None
    across_versions: bool
    points: list[Stop]
    pooled: int
    """The most steps in one of `points`."""


@dataclass(frozen=True)
class Raised:
    kind: Kind
    suite: str | None
    step: int | None
    reward: str | None
    is_open: bool
    """At the model's step."""


@dataclass(frozen=True)
class Watch:
    """Whether a suite could alert, at the run's latest audit."""

    suite: str
    state: State
    detectable: float | None
    """The smallest drop that would be caught at once, four times in five."""


def courses_of(
    db: Connection, entrant: Entrant, history: History, monitors: Sequence[MonitorId]
) -> Iterator[Course]:
    """For each suite, of the first of `monitors` that followed it, or else of any that did."""
    order = [(monitor.name, monitor.scope) for monitor in monitors]
    curves = [curve for curve in history.series if curve.metric == GMEAN2.name and not curve.dims]
    for suite in dict.fromkeys(curve.suite for curve in curves):
        own = [curve for curve in curves if curve.suite == suite]
        own.sort(key=lambda c: [*order, (c.monitor, c.scope)].index((c.monitor, c.scope)))
        if found := next(filter(None, (_course(db, entrant, curve) for curve in own)), None):
            yield found


def _course(db: Connection, entrant: Entrant, curve: Curve) -> Course | None:
    points = [point for point in curve.points if point.current and point.step <= entrant.step]
    first = next((point for point in points[:-1] if point.value is not None), None)
    if first is None:
        return None
    ends = first, points[-1]
    keyed = [results.keyed_metrics(db, end.audit) for end in ends]
    (before, key), (after, _) = (
        next(pair for pair in own if Series.of(pair[0]) == curve.series) for own in keyed
    )
    last = [metric for metric, _ in keyed[-1] if metric.suite == curve.suite]
    key = content_key(key, audits.get(db, points[-1].audit).versions, hinted_samples(last))
    difference = None
    with suppress(NotReportable):
        difference = Difference.of(f"step {first.step}", change(before, after, MIN_ITEMS))
    # A point's own reason may quote a file.
    stops = [Stop(p.step, Number(p.value, p.low, p.high)) for p in points]
    width = ceil(len(points) / _SPANS) if len(points) > MOST_STEPS else 1
    if width > 1:
        spans = pooled_spans(curve, divided([point.step for point in points], width)).values()
        stops = [
            Stop(s.middle, Number(s.value, s.low, s.high, s.reason and gist(s.reason)))
            for s in spans
        ]
    versions = {audits.get(db, end.audit).versions for end in ends}
    return Course(
        *(entrant.name, curve.suite, label(curve.monitor, curve.scope), key),
        *(Stop(first.step, Number.of(before)), Stop(points[-1].step, Number.of(after))),
        difference,
        len(versions) > 1,
        stops,
        width,
    )


def raised_by(step: int, alerts: Sequence[Alert]) -> Iterator[Raised]:
    """The alerts on what had begun by this step. The service's own troubles are left out."""
    for alert in alerts:
        if alert.kind in ("failed", "quiet", "stalled") or (alert.since or 0) > step:
            continue
        is_open = alert.state == "firing" or (alert.recovered_step or step) > step
        reward = alert.dims.get("reward")
        yield Raised(
            alert.kind, alert.suite, alert.step, None if reward is None else str(reward), is_open
        )
