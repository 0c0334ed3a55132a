"""The start and the end of a run, whose scores a card compares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from auditor.alerts.review import load_scores
from auditor.alerts.scores import Scores
from auditor.alerts.windows import Past, Window, tallies
from auditor.analysis.history import Point
from auditor.core.series import Series
from auditor.reports.card.numbers import Number
from auditor.stats.change import Change
from auditor.stats.estimate import MIN_ITEMS
from auditor.stats.pooled import pool, pooled_change
from auditor.store import audits

ENOUGH = 50
"""An end takes in steps until it has so many items with the behavior."""
_LONGEST = 50
"""In steps. Nor does an end take in more than a third of its run."""


@dataclass(frozen=True)
class End:
    first_step: int
    last_step: int
    score: Number


@dataclass
class _Side:
    scores: Scores
    """Of the outermost step."""
    windows: list[Window] = field(default_factory=list)
    items: set[int] = field(default_factory=set)


def pooled_ends(
    db: Connection, series: Series, points: Sequence[Point]
) -> tuple[End, End, Change] | None:
    """Of a log whose steps are too small to stand alone. Only labels decide what is pooled."""
    most, past = min(len(points) // 3, _LONGEST), Past()
    if most < 2 or not audits.get(db, points[-1].audit).planned.is_log:
        return None
    first, last = (_side(db, series, own[:most], past) for own in (points, points[::-1]))
    signal, sides = last.scores.signal(series), (first.windows, last.windows)
    # Earlier steps must not speak for a last one on which the monitor gave nothing.
    if not signal.is_in(last.windows[0]) or not any(side[1:] for side in sides):
        return None
    if min(map(signal.visits, sides)) < MIN_ITEMS:
        return None
    ends = []
    for side in sides:
        found, steps = signal.estimate(side), [window.first for window in side]
        ends.append(End(min(steps), max(steps), Number(found.value, *found.interval)))
    before, after = ([pool(tallies(side, part)) for part in signal.parts] for side in sides)
    fewest = min(len(first.items), len(last.items))
    paired = 2 * len(first.items & last.items) >= fewest
    moved = replace(pooled_change(before, after, signal.worse), items=fewest, paired=paired)
    return ends[0], ends[1], moved


def _side(db: Connection, series: Series, inward: Iterable[Point], past: Past) -> _Side:
    found = None
    for point in inward:
        scores = load_scores(db, audits.get(db, point.audit), series.suite)
        found = found or _Side(scores)
        found.windows.append(scores.window(series, past))
        found.items.update(past.previous)
        if scores.signal(series).visits(found.windows) >= ENOUGH:
            break
    assert found
    return found
