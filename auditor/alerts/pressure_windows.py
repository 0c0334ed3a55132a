"""A monitor's reward pressures as windows of steps, and one reward's pooled over several."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.alerts.scores import Scores
from auditor.alerts.windows import Past, Side, Window, tallies
from auditor.core.records import Metric
from auditor.core.series import Series, Shift
from auditor.measures.pressure import PRESSURE_NOISE, REWARD_PRESSURE
from auditor.stats.change import restored
from auditor.stats.pooled import Tally, pool, pooled_estimate
from auditor.stats.pressure import chance_variance

Rewards = Mapping[str, tuple[Metric, Metric]]
"""Each one's pressure and noise, by name."""


@dataclass(frozen=True)
class Pooled:
    """One reward's pressure over some windows, at least one of which has it."""

    name: str
    side: Side
    total: float
    weight: float
    groups: float
    chance: float
    """The variance of `value` if flags had nothing to do with the reward."""

    @classmethod
    def of(cls, name: str, side: Side) -> "Pooled":
        total = weight = groups = chance = 0.0
        for window in side:
            if own := window.parts.get(name):
                total, weight, groups = total + own.total, weight + own.weight, groups + own.visits
                chance += window.parts[_chance(name)].total
        return cls(name, side, total, weight, groups, chance / weight**2)

    @property
    def value(self) -> float:
        return self.total / self.weight

    @property
    def fit(self) -> float:
        return self.total**2 / self.weight

    @property
    def windows(self) -> Side:
        """Those that have it: a reward may be added in the middle of a run."""
        return [window for window in self.side if self.name in window.parts]

    @property
    def steps(self) -> int:
        return sum(window.steps for window in self.windows)

    @cached_property
    def spread(self) -> float:
        """The variance that shows between prompts, of which one that comes back counts once."""
        _, totals, weights = pool(tallies(self.side, self.name)).rows
        return float(((totals - self.value * weights) ** 2).sum() / self.weight**2)

    @property
    def sampling(self) -> float:
        return self.spread + sum(t.unseen for t in tallies(self.side, self.name)) / self.weight**2

    def shift(self) -> Shift:
        found = pooled_estimate([pool(tallies(self.side, self.name))])
        return Shift(0.0, found.value, *found.interval)


def rewards_of(scores: Scores, subject: Series) -> Rewards:
    """Of the monitor whose g-mean² is `subject`."""
    own = {
        (series.metric, str(series.dims["reward"])): metric
        for series, (metric, _) in scores.metrics.items()
        if "reward" in series.dims
        and (series.monitor, series.scope) == (subject.monitor, subject.scope)
    }
    return {
        name: (metric, own.get((PRESSURE_NOISE.name, name), metric))
        for (kind, name), metric in own.items()
        if kind == REWARD_PRESSURE.name
    }


def window_of(step: int, rewards: Rewards, past: Past) -> Window:
    """This step alone. It gives the step's groups their slots in `past`."""
    rewards = {name: both for name, both in rewards.items() if both[0].per_item}
    slots = past.place({item for own, _ in rewards.values() for item in own.per_item})
    parts = {}
    for name, (pressure, noise) in rewards.items():
        rows = np.array([(slots[item], *sums) for item, sums in pressure.per_item.items()]).T
        weight = float(rows[2].sum())
        unseen = 0 if pressure.value is None else restored(pressure).unseen * weight**2
        variance = chance_variance(rows[1], (noise.value or 0) * weight**2)
        parts[name] = Tally.of(rows, weight, unseen, share=False)
        parts[_chance(name)] = Tally.of(np.array([[0], [variance], [weight]]), 0, 0, False)
    groups = max((tally.visits for tally in parts.values()), default=0)
    return Window(step, step, 1, len(slots), groups, np.zeros(0), parts)


def _chance(name: str) -> str:
    """The part that holds a reward's variance by chance. No reward's name has a line break."""
    return f"{name}\nby chance"
