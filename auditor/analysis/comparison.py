"""Two audits side by side: each score's difference, paired by item."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection

from auditor.alerts import wording
from auditor.analysis.bars import of_metric
from auditor.analysis.comparability import why_apart
from auditor.analysis.labels import ARMS, RANDOM
from auditor.analysis.standing import cautions, standings
from auditor.core.errors import InputError, NotReportable
from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.core.rounding import alone, rounded
from auditor.core.series import Series
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.measures.pair import listening
from auditor.measures.registry import spec_of
from auditor.monitors.registry import CONTROLS
from auditor.stats.change import Change, change
from auditor.stats.estimate import MIN_ITEMS
from auditor.store import audits, results
from auditor.store.audits import Audit

_UNCORRECTED = (
    "Each interval is 95% on its own, and is not corrected for the number of comparisons: of "
    "scores that haven't changed, about 1 in 20 will seem to have."
)


@dataclass(frozen=True)
class Side:
    run: str
    step: int
    audit: int
    source: str


@dataclass(frozen=True)
class Difference:
    """`after` − `before` with its 95% interval, all on the items that were compared."""

    series: Series
    name: str
    before: float
    after: float
    difference: float
    low: float
    high: float
    items: int
    paired: bool
    direction: Literal["higher", "lower", "unclear"]
    """`unclear` if the interval includes 0."""
    worse: bool | None
    """None if the direction is unclear, or neither direction is the bad one."""
    reading: str


@dataclass(frozen=True)
class NotCompared:
    series: Series
    name: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    differences: list[Difference]
    not_compared: list[NotCompared]
    notes: list[str]
    """What to know before reading any difference."""


def compare(db: Connection, a: int, b: int) -> Comparison:
    """From audit `a` to audit `b`. Raises InputError, with the reason, if nothing is comparable."""
    pair = audits.get(db, a), audits.get(db, b)
    if a == b:
        raise InputError(f"Both sides are audit {a}. Name two checkpoints, or two runs.")
    for audit in pair:
        if not audit.is_scored:
            raise InputError(f"Audit {audit.id} has no scores to compare: it is {audit.state}.")
    first, second = (_headlines(db, audit) for audit in pair)
    declared = pair[0].declared | pair[1].declared
    found, left = [], []
    for series in first | second:
        try:
            spec = declared.get(series.metric) or spec_of(series.metric)
            found.append(_difference(series, spec, pair, first.get(series), second.get(series)))
        except NotReportable as refusal:
            left.append(NotCompared(series, name(series), str(refusal)))
    if not found:
        shared = [entry for entry in left if entry.series in first and entry.series in second]
        reasons = list(dict.fromkeys(entry.reason for entry in shared or left))[:4]
        sides = " with ".join(_called(audit) for audit in pair)
        raise InputError(f"Can't compare {sides}. {' '.join(reasons)}")
    before, after = (Side(audit.run, audit.step, audit.id, audit.source) for audit in pair)
    steps = {
        run: standings(db, run, audits.of_run(db, run)) for run in {audit.run_id for audit in pair}
    }
    notes = [f"Of {_called(a)}: {said}" for a in pair for said in cautions(a, steps[a.run_id])]
    return Comparison(before, after, found, left, [*notes, *_notes(pair, found, first, second)])


def name(series: Series) -> str:
    arm = series.dims.get("arm")
    to = f" to {series.dims['to']}" if "to" in series.dims else ""
    return wording.name(series, short=True) + to + ("" if arm is None else ARMS[int(arm)])


def is_control(series: Series) -> bool:
    stands_in = spec_of(series.metric) in listening.CONTROLS
    return stands_in or series.monitor in (*CONTROLS, RANDOM)


_Keyed = tuple[Metric, str]


def _headlines(db: Connection, audit: Audit) -> dict[Series, _Keyed]:
    found = {
        Series.of(metric): (metric, key)
        for metric, key in results.keyed_metrics(db, audit.id)
        if metric.dims.keys() <= {"arm", "to"}
        and (metric.monitor not in CONTROLS or metric.metric in (GMEAN2.name, AUROC.name))
    }
    repeats = {replace(series, dims={}) for series in found if series.dims}
    return {series: keyed for series, keyed in found.items() if series not in repeats}


def _difference(
    series: Series,
    spec: MetricSpec,
    pair: tuple[Audit, Audit],
    first: _Keyed | None,
    second: _Keyed | None,
) -> Difference:
    if first is None or second is None:
        has, lacks = pair if first else pair[::-1]
        if series.suite not in lacks.suites:
            raise NotReportable(f'Only {_called(has)} has the suite "{series.suite}".')
        raise NotReportable(f"Only {_called(has)} measured it.")
    if first[1] != second[1] or pair[0].versions != pair[1].versions:
        raise NotReportable(why_apart(series, pair[0].planned, pair[1].planned))
    for audit, (metric, _) in zip(pair, (first, second), strict=True):
        if metric.value is None:
            raise NotReportable(f"It is not reportable for {_called(audit)}. {metric.reason}")
    if spec.unit in ("whole", "number") and not spec.is_watchable:
        values = " and then ".join(str(of_metric(metric)) for metric, _ in (first, second))
        raise NotReportable(f"It is {values}. A change in this size has no paired test.")
    moved = change(first[0], second[0], MIN_ITEMS)
    low, high = moved.interval
    direction: Literal["higher", "lower", "unclear"]
    direction = "higher" if low > 0 else "lower" if high < 0 else "unclear"
    is_neutral = spec.is_neutral or is_control(series)
    worse = spec.sign * moved.difference
    return Difference(
        series,
        name(series),
        moved.before,
        moved.after,
        moved.difference,
        low,
        high,
        moved.items,
        moved.paired,
        direction,
        None if direction == "unclear" or is_neutral or not worse else worse > 0,
        _reading(name(series), moved, direction, low, high),
    )


def _reading(subject: str, moved: Change, direction: str, low: float, high: float) -> str:
    shown = rounded(moved.difference, low, high, [0])
    course = f"{_from_to(moved)}, a change of {shown.value}"
    if direction != "unclear":
        return f"{subject} is {direction}: {course} (95% interval {shown.low} to {shown.high})."
    if low == high:
        return f"{subject} is {alone(moved.after)} in both, with no difference on any item."
    reach = f"anywhere from {shown.low} to {shown.high}"
    return f"{subject} is not shown to differ: {course} that could be {reach}."


def _from_to(moved: Change | Difference) -> str:
    return f"from {alone(moved.before)} to {alone(moved.after)}"


def _notes(
    pair: tuple[Audit, Audit], found: list[Difference], *sides: Mapping[Series, _Keyed]
) -> Iterator[str]:
    for suite in dict.fromkeys(d.series.suite for d in found):
        own = [d for d in found if d.series.suite == suite]
        rates = [
            d for d in own if d.series.metric == BEHAVIOR_RATE.name and d.direction != "unclear"
        ]
        if moves := [_from_to(d) + d.name.removeprefix(BEHAVIOR_RATE.words) for d in rates]:
            yield (
                f"On {suite}, the behavior rate moved too: {', and '.join(moves)}. That can move a "
                "monitor's score with the monitor unchanged."
            )
        if not all(d.paired for d in own):
            yield f"On {suite}, scores that share too few items are compared unpaired, on all."
        if any(d.paired and d.items < len(s[d.series][0].per_item) for d in own for s in sides):
            yield (
                f"On {suite}, paired values are of the items that both audits have, so they may "
                "differ from each audit's own."
            )
    if pair[0].fingerprint == pair[1].fingerprint:
        yield "Both audits are of the same weights or transcripts."
    yield _UNCORRECTED


def _called(audit: Audit) -> str:
    return f"{audit.run} at step {audit.step} (audit {audit.id})"
