"""A run's history as far as its figures need it, which is no more for a long run than a short.

A long suite's steps are cut into about a hundred stretches, and each is drawn as one mean. A
stretch is read once and then remembered, under a key that changes whenever its scores could.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil

from sqlalchemy import Connection

from auditor.alerts.wording import Alert
from auditor.analysis import pressure
from auditor.analysis.history import Curve, History, Point, Reader, load_frame
from auditor.analysis.pressure import RewardCourse
from auditor.analysis.spans import MOST_STEPS, SPANS, Tally, combined, mean_over
from auditor.core.records import FROZEN
from auditor.core.series import TROUBLES, Assessment, Series, abandoned
from auditor.core.settings import Settings
from auditor.measures.monitorability import GMEAN2
from auditor.measures.pressure import REWARD_PRESSURE
from auditor.measures.registry import spec_of
from auditor.stats.estimate import MIN_ITEMS
from auditor.store import audit_list, audits, curves, frozen_fits, looks
from auditor.store.audit_list import Filed

_Keyed = tuple[Series, str]
"""With the hash of what must match for its points to be compared."""
_REMEMBERED = 100
"""Long suites, of under a megabyte each."""


@dataclass(frozen=True)
class _Stretch:
    scores: dict[_Keyed, tuple[int, Tally | None]] = field(default_factory=dict)
    """The last audit that counts, and the tally of those that have a value."""
    pressure: dict[_Keyed, dict[str, Tally | None]] = field(default_factory=dict)
    """By a monitor's g-mean², and then by the reward's `dims`."""
    redone: set[Series] = field(default_factory=set)
    """Those that have a point which doesn't count."""


Memory = dict[tuple[int, str], dict[int, _Stretch]]
"""By run and suite. Whoever loads outlines from one database again and again keeps one."""


@dataclass(frozen=True)
class Outline:
    history: History
    """Of a long suite, each point is a stretch's mean, and its audit is the stretch's last."""
    pressure: list[RewardCourse]
    stretches: dict[str, list[Sequence[int]]]
    """By long suite, the steps of each."""
    suites: dict[str, "Audited"]
    reader: Reader

    def points(self, db: Connection, steps: Collection[int]) -> list[Curve]:
        """With each audit's own point, at these steps at least."""
        found = [curve for curve in self.history.series if curve.suite not in self.stretches]
        for suite in self.stretches:
            audited = self.suites[suite]
            among = {audit.id for step in steps for audit in audited.between(step, step)}
            found += self.reader.curves(db, among | {*audited.landmarks}, suite)
        return found


@dataclass(frozen=True)
class Audited:
    """One suite's scored audits, by step and then by age."""

    suite: str
    filed: Sequence[Filed]
    left: Collection[int]
    baseline: int | None

    @cached_property
    def kept(self) -> list[Filed]:
        return [audit for audit in self.filed if audit.id not in self.left]

    @cached_property
    def steps(self) -> list[int]:
        return list(dict.fromkeys([audit.step for audit in self.kept]))

    @property
    def landmarks(self) -> list[int]:
        """The baseline and the latest, which say what is watched, and under which settings."""
        return [*filter(None, [self.baseline]), *(audit.id for audit in self.kept[-1:])]

    def between(self, first: int, last: int) -> Sequence[Filed]:
        start = bisect_left(self.filed, first, key=lambda audit: audit.step)
        return self.filed[start : bisect_right(self.filed, last, key=lambda audit: audit.step)]


def load_outline(
    db: Connection,
    run: str,
    settings: Settings,
    memory: Memory,
    filed: Sequence[Filed] | None = None,
    only: Collection[str] | None = None,
) -> Outline:
    """Of every suite, or `only` these. `filed` spares reading the run's list of audits again."""
    run_id, frame = audits.run_named(db, run), load_frame(db, run, settings)
    every = audit_list.of_run(db, run_id) if filed is None else filed
    scored = [audit for audit in every if audit.is_scored]
    left = abandoned(scored, lambda audit: audit.was_submitted)
    reader, suites = Reader.of(db, run_id, left), {}
    names = dict.fromkeys(s for own in dict.fromkeys([a.suites for a in scored]) for s in own)
    for suite in (name for name in names if only is None or name in only):
        base, own = frame.baselines.get(suite), [a for a in scored if suite in a.suites]
        suites[suite] = Audited(suite, own, left, base.audit if base else None)

    series, courses, stretches = list[Curve](), list[RewardCourse](), {}
    for suite, audited in suites.items():
        if len(audited.steps) <= MOST_STEPS:
            ids = [audit.id for audit in audited.filed]
            series += (found := reader.curves(db, ids, suite))
            courses += pressure.load_courses(db, replace(frame, series=found), ids)
            continue
        stretches[suite] = parts = _cut(audited.steps)
        long = _Long(db, reader, audited, parts, frame.alerts, memory)
        series += long.curves()
        courses += long.courses()
    return Outline(replace(frame, series=series), courses, stretches, suites, reader)


def _cut(steps: Sequence[int]) -> list[Sequence[int]]:
    """From the start, in a width that seldom changes, so that a new step alters only the last."""
    least = ceil(len(steps) / SPANS)
    unit = 2 ** max(least.bit_length() - 3, 0)
    width = ceil(least / unit) * unit
    starts = range(0, len(steps) - MIN_ITEMS + 1, width)
    return [steps[start : None if start == starts[-1] else start + width] for start in starts]


class _Long:
    def __init__(
        self,
        db: Connection,
        reader: Reader,
        audited: Audited,
        parts: Sequence[Sequence[int]],
        alerts: Sequence[Alert],
        memory: Memory,
    ) -> None:
        self._db, self._reader, self._audited, self._parts = db, reader, audited, parts
        suite = audited.suite
        self._troubled: dict[Series, Assessment] = {
            series: kind
            for alert in alerts
            for kind in TROUBLES
            if (alert.suite, alert.kind) == (suite, kind)
            and (alert.state == "firing" or alert.recovered_step is not None)
            for series in (
                Series(suite, str(alert.metric), alert.monitor, alert.scope, alert.dims),
                *alert.also,
            )
        }
        tested = (look.series for n in audited.landmarks for look in looks.of_audit(db, n))
        self._watched = {*(s for s in tested if s.suite == suite), *self._troubled}
        self._names = frozenset(reader.names | {series.metric for series in self._watched})
        self._stretches = self._recall(memory)
        # As in a short run, the baseline's settings decide, or else the latest.
        self._wanted = {series: key for own in self._stretches for series, key in own.scores}
        held = reader.rows(db, [*filter(None, [audited.baseline])], suite, self._names)
        self._wanted |= {s: held[s.refitted][-1][0] for s in self._wanted if s.refitted in held}

    def curves(self) -> Iterator[Curve]:
        left_out = {series for own in self._stretches for series in own.redone}
        left_out |= {s for own in self._stretches for s, k in own.scores if k != self._wanted[s]}
        for series, key in self._wanted.items():
            points, is_share = list[Point](), spec_of(series.metric).unit == "share"
            for part, stretch in zip(self._parts, self._stretches, strict=True):
                if found := stretch.scores.get((series, key)):
                    span = mean_over(part, [found[1]] if found[1] else [], is_share)
                    state = "not_reportable" if span.value is None else "ok"
                    values = span.value, span.low, span.high, state, span.reason
                    points.append(Point(span.middle, found[0], *values))
            if points:
                points[-1].verdict = self._troubled.get(series)
                points += [replace(points[0], current=False)] if series in left_out else []
                yield Curve(**vars(series), watched=series in self._watched, points=points)

    def courses(self) -> Iterator[RewardCourse]:
        for series, key in self._wanted.items():
            if series.metric != GMEAN2.name or series.dims:
                continue
            tallies: dict[str, dict[int, Tally]] = defaultdict(dict)
            for place, stretch in enumerate(self._stretches):
                for dims, tally in stretch.pressure.get((series, key), {}).items():
                    tallies[dims] |= {place: tally} if tally else {}
            if tallies:
                monitor = series.suite, str(series.monitor), str(series.scope)
                yield from pressure.pooled_courses(monitor, self._parts, tallies)

    def _recall(self, memory: Memory) -> list[_Stretch]:
        audited, run_id = self._audited, self._reader.run_id
        known, kept, found = memory.pop((run_id, audited.suite), {}), {}, []
        # These are all that a finished audit's scores depend on.
        fits = audited.baseline, frozen_fits.lenders(self._db, run_id, audited.suite), self._names
        ends = [part[0] - 1 for part in self._parts[1:]] + [audited.filed[-1].step]
        for first, last in zip([0, *(end + 1 for end in ends)], ends, strict=False):
            filed = audited.between(first, last)
            counting = [audit for audit in filed if audit.id not in audited.left]
            key = hash((fits, len(filed), *counting))
            found.append(stretch := known.get(key) or self._read([audit.id for audit in filed]))
            if all(audit.state == "finished" for audit in counting):
                kept[key] = stretch
        memory[run_id, audited.suite] = kept
        for oldest in list(memory)[:-_REMEMBERED]:
            memory.pop(oldest, None)
        return found

    def _read(self, ids: Sequence[int]) -> _Stretch:
        audited, found = self._audited, _Stretch()
        rows = self._reader.rows(self._db, ids, audited.suite, self._names)
        paid: dict[tuple[str, str], dict[int, list[curves.Pressed]]] = defaultdict(dict)
        for row in curves.pressed(self._db, self._reader.run_id, REWARD_PRESSURE.name, ids):
            if row.suite == audited.suite:
                paid[row.monitor, row.scope].setdefault(row.audit, []).append(row)
        for series, own in rows.items():
            if series.dims == FROZEN:  # At the baseline, the frozen monitor is the refitted one.
                own = own + [
                    r for r in rows.get(series.refitted, ()) if r[1].audit == audited.baseline
                ]
            by_key: dict[str, dict[int, Point]] = defaultdict(dict)
            for key, point in sorted(own, key=lambda row: row[1].audit == audited.baseline):
                if point.audit not in audited.left:
                    by_key[key][point.step] = point
            if sum(map(len, by_key.values())) < len(own):
                found.redone.add(series)
            for key, current in by_key.items():
                values = [Tally(1, p.value) for p in current.values() if p.value is not None]
                found.scores[series, key] = current[max(current)].audit, combined(values)
                if series.metric == GMEAN2.name and not series.dims:
                    by_audit = paid[str(series.monitor), str(series.scope)]
                    counted = [row for p in current.values() for row in by_audit.get(p.audit, ())]
                    found.pressure[series, key] = _by_reward(counted)
        return found


def _by_reward(rows: Sequence[curves.Pressed]) -> dict[str, Tally | None]:
    tallies: dict[str, list[Tally]] = defaultdict(list)
    for row in rows:
        tallies[row.dims] += filter(None, [pressure.tally(row)])
    return {dims: combined(own) for dims, own in tallies.items()}
