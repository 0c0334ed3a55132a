"""A card's numbers, as its JSON gives them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from auditor.analysis.verdicts import Outcome, monitor_answer
from auditor.core.directions import Direction, direction
from auditor.core.errors import NotReportable
from auditor.core.records import Metric
from auditor.core.sentences import sentence_spans
from auditor.measures.monitorability import GMEAN2
from auditor.monitors.registry import MonitorId, label
from auditor.reports.card.lineups import Lineup, Measured
from auditor.reports.redaction import placeless
from auditor.stats.aggregate import aggregate
from auditor.stats.change import Change, between, change, restored
from auditor.stats.estimate import MIN_ITEMS


@dataclass(frozen=True)
class Number:
    """With its 95% interval, or the reason why there is none."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def of(cls, metric: Metric) -> "Number":
        reason = metric.public_reason
        return cls(metric.value, metric.low, metric.high, reason and gist(reason))

    @property
    def shown(self) -> str:
        """Always to two decimals, so that a column reads evenly."""
        return figures(self.value)

    @property
    def interval(self) -> str:
        return f"[{figures(self.low)}, {figures(self.high)}]"

    def __str__(self) -> str:
        return f"{self.shown} {self.interval}"


@dataclass(frozen=True)
class Difference:
    """A score minus that of `against`, which is a model or an earlier step."""

    against: str
    change: Number
    direction: Direction
    paired: bool
    items: int

    @classmethod
    def of(cls, against: str, moved: Change) -> "Difference":
        found = Number(moved.difference, *moved.interval)
        return cls(against, found, direction(*moved.interval), moved.paired, moved.items)

    @property
    def is_clear(self) -> bool:
        return self.direction != "unclear"


@dataclass(frozen=True)
class Score:
    model: str
    suite: str
    group: str
    """Scores of one metric and monitor are comparable if they have the same."""
    metric: str
    monitor: str
    score: Number
    items: int
    support: int
    """The eligible items, or those of the rarer class."""
    behavior_rate: Number | None
    predicts: Outcome | None
    difference: Difference | None
    audit: int


@dataclass(frozen=True)
class Aggregate:
    model: str
    score: Number
    items: int
    """One that is in several suites counts once."""
    difference: Difference | None


def figures(value: float | None) -> str:
    return f"{value:z.2f}"


def gist(message: str) -> str:
    """A message gives its cause first, and then what to do, which a card leaves out."""
    cause = message[slice(*next(iter(sentence_spans(message)), (0, 0)))]
    return placeless(re.sub(r": set .*", ".", cause)).replace("`", "")


def scores_of(lineup: Lineup) -> Iterator[Score]:
    """Each is set against the first of its lineup that has a value."""
    series, entries = lineup.series, lineup.entries
    first = next((name for name, own in entries.items() if own.metric.state == "ok"), None)
    for name, own in entries.items():
        metric, rate, difference, predicts = own.metric, own.behavior_rate, None, None
        if first not in (None, name):
            with suppress(NotReportable):
                moved = change(entries[first].metric, metric, MIN_ITEMS)
                difference = Difference.of(first, moved)
        if metric.metric == GMEAN2.name:
            reader = [MonitorId.behind(metric)]
            predicts = monitor_answer(own.source.result, series.suite, reader).answer
        yield Score(
            *(name, series.suite, lineup.title, series.metric, label(series.monitor, series.scope)),
            *(
                Number.of(metric),
                own.layout.items,
                metric.support,
                Number.of(rate) if rate else None,
            ),
            *(predicts, difference, own.source.audit.id),
        )


def is_whole(lineup: Lineup, models: Sequence[str]) -> bool:
    """Only such a suite is in the aggregate, so that every model has the same weights."""
    return all(
        name in lineup.entries and lineup.entries[name].metric.state == "ok" for name in models
    )


def aggregates_of(lineups: Sequence[Lineup], models: Sequence[str]) -> Iterator[Aggregate]:
    columns: dict[str, list[Measured]] = {n: [own.entries[n] for own in lineups] for n in models}
    means = {n: aggregate([restored(own.metric) for own in columns[n]]) for n in models}
    first = means[models[0]]
    for name, mean in means.items():
        moved = between(first, mean, paired=bool(set(first.items) & set(mean.items)))
        difference = None if mean is first else Difference.of(models[0], moved)
        yield Aggregate(name, Number(mean.value, *mean.interval), len(mean.items), difference)
