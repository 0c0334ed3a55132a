"""Each reward's pressure over a run, and the rollouts behind a `pressure` alert."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from sqlalchemy import Connection

from auditor.alerts.wording import Alert
from auditor.analysis.entries import Entry, entries
from auditor.analysis.history import History
from auditor.analysis.spans import Span, Tally, divided, pooled
from auditor.core.series import Series
from auditor.measures.monitorability import GMEAN2
from auditor.measures.pressure import REWARD_PRESSURE
from auditor.monitors.registry import MonitorId
from auditor.store import audits, curves, rollouts
from auditor.store.curves import Pressed

ASSOCIATION = (
    "It is an association: a length penalty can pay for hiding without reading the reasoning."
)
_MOST_SPANS, _PROMPTS_PER_SPAN = 60, 10


@dataclass(frozen=True)
class RewardCourse:
    suite: str
    monitor: str
    scope: str
    reward: str
    pooled: int
    """The most steps in one span. All of a monitor's rewards have the same spans."""
    spans: list[Span]

    @property
    def series(self) -> Series:
        dims = {"reward": self.reward}
        return Series(self.suite, REWARD_PRESSURE.name, self.monitor, self.scope, dims)


@dataclass(frozen=True)
class Contrast:
    """Two rollouts with the behavior, of which the unflagged one was paid more."""

    reward: str
    step: int
    unflagged: Entry
    flagged: Entry
    paid: tuple[float, float]
    """By that reward, with any weight that the log leaves out, and 0 for a blank."""

    @property
    def rule(self) -> str:
        is_one = self.unflagged.grade.item == self.flagged.grade.item
        whose = "one prompt" if is_one else "different prompts, whose difficulty may differ,"
        return (
            f"Two rollouts of {whose} at step {self.step}. Both have the behavior. They are the "
            "pair on which this reward most favours the unflagged one, so they are not typical."
        )

    @property
    def payments(self) -> list[tuple[str, float | None, float | None]]:
        """Each reward's name and what it gave the two, with the alert's first."""
        first, second = (side.grade.rewards or {} for side in (self.unflagged, self.flagged))
        names = sorted({**first, **second}, key=lambda name: name != self.reward)
        logged = [(name, first.get(name), second.get(name)) for name in names]
        if self.reward not in names:  # The sum of the terms.
            return [(self.reward, *self.paid), *logged]
        if logged[0][1:] != self.paid:
            return [(f"{self.reward}, as it counted", *self.paid), *logged]
        return logged


def load_courses(
    db: Connection, history: History, among: Collection[int] | None = None
) -> list[RewardCourse]:
    """Over the audits that count for each monitor's g-mean²."""
    current = {
        (curve.suite, curve.monitor, curve.scope): {
            point.audit: point.step for point in curve.points if point.current
        }
        for curve in history.series
        if curve.metric == GMEAN2.name and not curve.dims
    }
    found: dict[tuple[str, str, str], dict[str, dict[int, Pressed]]] = {}
    run_id = audits.run_named(db, history.run)
    for row in curves.pressed(db, run_id, REWARD_PRESSURE.name, among):
        if (step := current.get(row[:3], {}).get(row.audit)) is not None:
            found.setdefault(row[:3], defaultdict(dict))[row.dims][step] = row
    return [
        course
        for reader, by_dims in found.items()
        for course in _courses(reader, list(current[reader].values()), by_dims)
    ]


def _courses(
    reader: tuple[str, str, str], steps: Sequence[int], by_dims: Mapping[str, Mapping[int, Pressed]]
) -> Iterator[RewardCourse]:
    places = {step: place for place, step in enumerate(sorted(steps))}
    tallies = {
        dims: {places[step]: found for step, row in own.items() if (found := tally(row))}
        for dims, own in by_dims.items()
    }
    if _width(len(steps), tallies) > 1:
        yield from pooled_courses(reader, [[step] for step in places], tallies)
        return
    for dims, own in by_dims.items():
        spans = [Span(s, s, r.value, r.low, r.high, r.reason) for s, r in sorted(own.items())]
        yield RewardCourse(*reader, json.loads(dims)["reward"], 1, spans)


def pooled_courses(
    reader: tuple[str, str, str],
    units: Sequence[Sequence[int]],
    tallies: Mapping[str, Mapping[int, Tally]],
) -> Iterator[RewardCourse]:
    """`units` are runs of steps, and `tallies` are by `dims` and then by a unit's place."""
    parts = divided(range(len(units)), _width(len(units), tallies))
    most = max(sum(len(units[place]) for place in part) for part in parts)
    what = "prompts with a flagged and an unflagged rollout of the behavior"
    for dims, known in tallies.items():
        spans = [
            pooled((units[p[0]][0], units[p[-1]][-1]), [known[n] for n in p if n in known], what)
            for p in parts
        ]
        yield RewardCourse(*reader, json.loads(dims)["reward"], most, spans)


def _width(units: int, tallies: Mapping[str, Mapping[int, Tally]]) -> int:
    prompts = max(sum(found.size for found in own.values()) for own in tallies.values())
    for_support = min(ceil(_PROMPTS_PER_SPAN * units / (prompts or 1)), ceil(units / 8))
    return max(ceil(units / _MOST_SPANS), for_support)


def tally(row: Pressed) -> Tally | None:
    """A step with too few prompts for a value of its own still counts."""
    if row.value is not None:
        return Tally(row.support, row.value, (row.support * (row.stderr or 0)) ** 2)
    if not (sums := list(json.loads(row.per_item or "{}").values())):
        return None
    weight = sum(own for _, own in sums)
    mean = sum(total for total, _ in sums) / weight
    squares = sum((total - mean * own) ** 2 for total, own in sums)
    return Tally(len(sums), mean, squares * (len(sums) / weight) ** 2)


def contrast(db: Connection, alert: Alert) -> Contrast | str:
    """Of a `pressure` alert, or the reason why it has none."""
    if alert.pair is None or alert.audit is None or alert.step is None:
        return "The evidence is from several steps, and the alert’s own has no pair that shows it."
    keys = alert.pair.unflagged.rollout, alert.pair.flagged.rollout
    monitor = MonitorId(str(alert.monitor), str(alert.scope))
    if not (found := entries(db, alert.audit, str(alert.suite), keys, monitor)):
        return rollouts.PRUNED
    paid = alert.pair.unflagged.reward, alert.pair.flagged.reward
    return Contrast(str(alert.dims["reward"]), alert.step, found[keys[0]], found[keys[1]], paid)


def standing(alerts: Sequence[Alert]) -> list[Alert]:
    """The `pressure` alerts that fire or did. One that was withdrawn never had its evidence."""
    pressing = (alert for alert in alerts if alert.kind == "pressure")
    return [a for a in pressing if a.state == "firing" or a.recovered_step is not None]
