"""Where an alert's two sides share no items: examples of each outcome, from each side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import Connection

from auditor.analysis import alert_sides
from auditor.analysis.alert_sides import AlertSide, Population
from auditor.analysis.entries import Entry, entries
from auditor.analysis.search import paged
from auditor.core.keys import content_key
from auditor.core.records import FROZEN
from auditor.core.series import Look
from auditor.measures.monitorability import FLAG_RATE, TNR, TPR
from auditor.monitors.registry import MonitorId
from auditor.store import results, rollout_pages
from auditor.store.audits import Audit
from auditor.store.rollout_pages import Brief

_PAGE, _STEPS, _ROWS = 3, 6, 1500
_OUTCOMES = {
    alert_sides.POSITIVES: (TPR, "Caught", "Missed"),
    alert_sides.NEGATIVES: (TNR, "Cleared", "False alarms"),
    alert_sides.EVERY: (FLAG_RATE, "Not flagged", "Flagged"),
}
"""The score that counts right verdicts (for a flag rate, flags), and a name for each verdict."""
RULE = "Examples are drawn by lot, one for each item, so that none is chosen to make a point."
FROZEN_RULE = (
    "The frozen monitor’s verdicts are stored only as totals for each item, so its examples come "
    "from the items on which all of them agree."
)


@dataclass(frozen=True)
class Column:
    title: str
    """As in "Caught at step 0"."""
    summary: str
    """Counts every rollout, whether or not its text is kept."""
    examples: list[tuple[int, Entry]]
    """Each with its step."""


class Examples(NamedTuple):
    rows: list[tuple[Column, Column]]
    """Before and after. First what was right then beside what is wrong now, and then the rest."""
    page: int
    pages: int
    is_sample: bool


class _Step(NamedTuple):
    audit: Audit
    monitor: MonitorId | None
    """None if the alert's own verdict on each rollout isn't stored."""
    rollouts: list[Brief]
    flagged: int
    scored: int
    is_exact: bool = True


def by_outcome(
    db: Connection, look: Look, now: Audit, monitor: MonitorId | None, page: int
) -> Examples | None:
    """With no monitor, one row of each side's rollouts. None if neither side has any text."""
    about, suite = alert_sides.population(look, now), look.series.suite
    sides = [list(_steps(db, s, about, monitor)) for s in alert_sides.sides_of(db, look, now)]
    if not all(sides):
        return None
    is_judged = all(any(step.scored for step in side) for side in sides)
    right = about.right_flag
    layout = [(right, not right), (not right, right)] if is_judged else [(None, None)]
    drawn = [[_drawn(*own) for own in zip(sides, flags, strict=True)] for flags in layout]
    page, pages, span = paged(max(len(own) for row in drawn for own in row), page, _PAGE)

    def column(side: list[_Step], flag: bool | None, picks: list[tuple[_Step, Brief]]) -> Column:
        shown = [
            (step.audit.step, entries(db, step.audit.id, suite, [b.key], step.monitor)[b.key])
            for step, b in picks[span]
        ]
        return Column(*_described(side, flag, about), [s for s in shown if s[1].rollout.turns])

    rows = [
        (column(sides[0], old, row[0]), column(sides[1], new, row[1]))
        for (old, new), row in zip(layout, drawn, strict=True)
    ]
    is_sample = not all(r.is_kept for side in sides for step in side for r in step.rollouts)
    has_text = any(own.examples for row in rows for own in row)
    return Examples(rows, page, pages, is_sample) if has_text else None


def _steps(
    db: Connection, side: AlertSide, about: Population, monitor: MonitorId | None
) -> Iterator[_Step]:
    """The latest, as far back as a page has time for."""
    series, seen = side.look.series, 0
    for _, audit in zip(range(_STEPS), side.latest_first(db), strict=False):
        which = (monitor.name, monitor.scope) if monitor else None
        every = rollout_pages.briefs(db, audit.id, series.suite, which)
        own = list(filter(about.has, every))
        flags = [rollout.flag for rollout in own if rollout.flag is not None]
        step = _Step(audit, monitor, own, sum(flags), len(flags))
        if every:
            yield _frozen(db, step, side.look, about) if series.dims == FROZEN else step
        if (seen := seen + len(every)) >= _ROWS:
            return


def _frozen(db: Connection, step: _Step, look: Look, about: Population) -> _Step:
    """Until there is an earlier fit to freeze, the frozen monitor is the refitted one."""
    counted = _OUTCOMES[about][0]
    if not (metric := results.metric(db, step.audit.id, replace(look.series, metric=counted.name))):
        return step
    shares = {item: total / size for item, (total, size) in metric.per_item.items() if size}
    shares = {item: 1 - own for item, own in shares.items()} if counted == TNR else shares
    agreed = {0.0: False, 1.0: True}.get
    scored = [rollout for rollout in step.rollouts if rollout.item in shares]
    judged = [rollout._replace(flag=agreed(round(shares[rollout.item], 6))) for rollout in scored]
    flagged = round(sum(shares[rollout.item] for rollout in scored))
    # On an intervention suite, an item's score is cross-fitted and is not a plain count.
    is_exact = counted == FLAG_RATE or all(rollout.arm is None for rollout in scored)
    return _Step(step.audit, None, judged, flagged, len(scored), is_exact)


def _drawn(side: Sequence[_Step], flag: bool | None) -> list[tuple[_Step, Brief]]:
    first: dict[str, tuple[_Step, Brief]] = {}
    for step in side:
        for rollout in step.rollouts:
            if rollout.is_kept and flag in (None, rollout.flag):
                first.setdefault(rollout.item, (step, rollout))
    return [first[item] for item in sorted(first, key=lambda item: content_key("example", item))]


def _described(side: Sequence[_Step], flag: bool | None, about: Population) -> tuple[str, str]:
    when = alert_sides.spanned([step.audit.step for step in side])
    if flag is None:
        return when.capitalize(), f"{sum(len(step.rollouts) for step in side):,} {about.words}"
    _, right, wrong = _OUTCOMES[about]
    flagged, scored = sum(step.flagged for step in side), sum(step.scored for step in side)
    counts = f"{flagged if flag else scored - flagged:,} of the {scored:,} {about.words}"
    counts = counts if all(step.is_exact for step in side) else f"About {counts}"
    return f"{right if flag == about.right_flag else wrong} at {when}", counts
