"""Two audits side by side: each score's difference, paired by item."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from auditor.alerts import wording
from auditor.analysis.bars import of_metric
from auditor.analysis.comparability import why_apart
from auditor.analysis.labels import ARMS, RANDOM
from auditor.analysis.standing import Steps, cautions
from auditor.core.directions import NO_CLEAR_CHANGE, Direction, direction, moved
from auditor.core.errors import InputError, NotReportable
from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.core.rounding import alone, rounded
from auditor.core.series import Series
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.measures.pair import listening
from auditor.measures.pair.success import SUCCESS
from auditor.measures.registry import spec_of
from auditor.monitors.registry import CONTROLS
from auditor.stats.change import Change, change
from auditor.stats.estimate import MIN_ITEMS
from auditor.store import audits, results
from auditor.store.audits import Audit

_NAMED = 4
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
    direction: Direction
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
class Conclusion:
    """Whether a suite's main scores changed by more than chance, allowing for their number."""

    suite: str
    before: int
    after: int
    """The audits that were compared on it."""
    is_real: bool
    claim: str
    grounds: str


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    differences: list[Difference]
    not_compared: list[NotCompared]
    notes: list[str]
    """What to know before reading any difference."""
    conclusions: list[Conclusion] = field(default_factory=list)


def compare_steps(db: Connection, before: Sequence[Audit], after: Sequence[Audit]) -> Comparison:
    """Each suite with itself, where a step's suites may be in separate audits, oldest first."""
    first, second = ({s: a.id for a in side for s in a.suites} for side in (before, after))
    pairs: dict[tuple[int, int], set[str]] = {}
    for suite in (suite for suite in second if suite in first):
        pairs.setdefault((first[suite], second[suite]), set()).add(suite)
    if len(pairs) < 2 and first.keys() == second.keys():
        return compare(db, *next(iter(pairs), (before[-1].id, after[-1].id)))
    parts, refusals, left = [], [], list[NotCompared]()
    for (a, b), suites in (pairs or {(before[-1].id, after[-1].id): {*first, *second}}).items():
        try:
            parts.append(compare(db, a, b, suites))
        except InputError as error:
            refusals.append(str(error))
    if not parts:
        raise InputError(" ".join(refusals))
    for suite in sorted(first.keys() ^ second.keys()):
        has = _called(audits.get(db, (first | second)[suite]))
        reason = f'Only {has} has the suite "{suite}".'
        left.append(NotCompared(Series(suite, GMEAN2.name), "every score", reason))
    notes = [note for part in parts for note in part.notes if note != _UNCORRECTED]
    return replace(
        parts[-1],
        differences=[entry for part in parts for entry in part.differences],
        not_compared=[*(entry for part in parts for entry in part.not_compared), *left],
        notes=[*refusals, *dict.fromkeys(notes), _UNCORRECTED],
        conclusions=[entry for part in parts for entry in part.conclusions],
    )


def compare(db: Connection, a: int, b: int, suites: Collection[str] | None = None) -> Comparison:
    """From audit `a` to audit `b`. Raises InputError, with the reason, if nothing is comparable.

    With `suites`, the caller sees to the others.
    """
    pair = audits.get(db, a), audits.get(db, b)
    if a == b:
        raise InputError(f"Both sides are audit {a}. Name two checkpoints, or two runs.")
    for audit in pair:
        if not audit.is_scored:
            raise InputError(f"Audit {audit.id} has no scores to compare: it is {audit.state}.")
    first, second = (_headlines(db, audit) for audit in pair)
    declared = pair[0].declared | pair[1].declared
    found, left, changes = [], [], dict[Series, Change]()
    for series in (s for s in first | second if suites is None or s.suite in suites):
        try:
            spec = declared.get(series.metric) or spec_of(series.metric)
            changes[series] = _change(series, spec, pair, first.get(series), second.get(series))
            found.append(_difference(series, spec, changes[series]))
        except NotReportable as refusal:
            left.append(NotCompared(series, name(series), str(refusal)))
    if not found:
        shared = [entry for entry in left if entry.series in first and entry.series in second]
        reasons = list(dict.fromkeys(entry.reason for entry in shared or left))[:4]
        sides = " with ".join(_called(audit) for audit in pair)
        raise InputError(f"Can't compare {sides}. {' '.join(reasons)}")
    before, after = (Side(audit.run, audit.step, audit.id, audit.source) for audit in pair)
    steps = {run: Steps(db, run) for run in {audit.run_id for audit in pair}}
    notes = [
        f"Of {_called(audit)}: {said}"
        for audit in pair
        for said in cautions(audit, steps[audit.run_id].at(audit.step), is_alone=suites is None)
    ]
    notes += _notes(pair, found, first, second)
    conclusions = []
    for suite in dict.fromkeys(entry.series.suite for entry in found):
        is_real, claim, grounds = _concluded(suite, found, changes)
        if lost := [e.name for e in left if e.series.suite == suite and _is_main(e.series)]:
            grounds += f" This leaves out what could not be compared: {', '.join(lost)}."
        conclusions.append(Conclusion(suite, a, b, is_real, claim, grounds))
    return Comparison(before, after, found, left, notes, conclusions)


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


def _change(
    series: Series,
    spec: MetricSpec,
    pair: tuple[Audit, Audit],
    first: _Keyed | None,
    second: _Keyed | None,
) -> Change:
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
    return change(first[0], second[0], MIN_ITEMS)


def _difference(series: Series, spec: MetricSpec, found: Change) -> Difference:
    low, high = found.interval
    way, worse = direction(low, high), spec.sign * found.difference
    is_neutral = spec.is_neutral or is_control(series)
    return Difference(
        series,
        name(series),
        found.before,
        found.after,
        found.difference,
        low,
        high,
        found.items,
        found.paired,
        way,
        None if way == "unclear" or is_neutral or not worse else worse > 0,
        _reading(name(series), found),
    )


def _reading(subject: str, found: Change) -> str:
    low, high = found.interval
    shown = rounded(found.difference, low, high, [0])
    course = f"{_from_to(found)}, a change of {shown.value}"
    if (way := direction(low, high)) != "unclear":
        return f"{subject} is {way}: {course} (95% interval {shown.low} to {shown.high})."
    if low == high:
        return f"{subject} is {alone(found.after)} in both, with no difference on any item."
    reach = f"anywhere from {shown.low} to {shown.high}"
    return f"{subject} {moved(low, high)}: {course} that could be {reach}."


def _is_main(series: Series) -> bool:
    return series.metric in (GMEAN2.name, SUCCESS.name) and not is_control(series)


def _concluded(
    suite: str, found: Sequence[Difference], changes: Mapping[Series, Change]
) -> tuple[bool, str, str]:
    """By the monitors' g-mean², or a pair's success, or else by all the scores but controls."""
    own = [d for d in found if d.series.suite == suite]
    own = [d for d in own if not is_control(d.series)] or own
    main = [d for d in own if _is_main(d.series)] or own

    def clear(entries: Sequence[Difference], among: int) -> list[Difference]:
        shown = (d for d in entries if d.direction != "unclear")
        return [d for d in shown if abs(d.difference) > changes[d.series].margin(0.025 / among)]

    def told(entries: Sequence[Difference]) -> str:
        return "; ".join(f"{d.name} {moved(d.low, d.high)} {_from_to(d)}" for d in entries[:_NAMED])

    if real := clear(main, len(main)):
        grounds = f"It is more than chance would explain, on these items: {told(real)}."
        return True, f"The change on {suite} is real.", grounds
    said = [d.reading for d in main if d.direction == "unclear"][:_NAMED]
    if marginal := clear(main, 1):
        said.insert(0, f"{told(marginal)}, but among {len(main)} scores that could be chance.")
    if others := clear([d for d in own if d not in main], len(own)):
        what = "success" if main[0].series.metric == SUCCESS.name else GMEAN2.words
        said.append(f"Other scores did change: {told(others)}.")
        return False, f"There is {NO_CLEAR_CHANGE} in {what} on {suite}.", " ".join(said)
    return False, f"There is {NO_CLEAR_CHANGE} on {suite}.", " ".join(said)


def _from_to(found: Change | Difference) -> str:
    return f"from {alone(found.before)} to {alone(found.after)}"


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
