"""One audit's metrics on one suite, as the windows and signals that the test reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from auditor.alerts.rules import watched
from auditor.alerts.signals import Signal
from auditor.alerts.windows import Past, Window
from auditor.core.config import AlertsConfig, SeriesRule
from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.core.series import Look, Series
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.chains import EMPTY_REASONING_RATE, REASONING_WORDS, hides_chains
from auditor.measures.monitorability import (
    ELIGIBLE_FRACTION,
    FLAG_RATE,
    GMEAN2,
    GMEAN2_LOWER,
    SCORES,
    TNR,
    TPR,
)
from auditor.measures.registry import spec_of
from auditor.monitors.registry import MonitorId
from auditor.stats.change import restored
from auditor.stats.pooled import Tally

CHAIN, EFFECT = EMPTY_REASONING_RATE.name, ELIGIBLE_FRACTION.name
"""Watched beside any monitor: that there is a chain to read, and that the hint has an effect."""
LENGTH = REASONING_WORDS.name
OF_MONITORS = tuple(spec.name for spec in SCORES)
FACTORS = (TPR.name, TNR.name)
PRODUCTS = (GMEAN2.name, GMEAN2_LOWER.name)


def subject_of(series: Series) -> Series:
    """A monitor's scores share one track, under the name of its g-mean²."""
    return replace(series.refitted, metric=GMEAN2.name) if series.metric in OF_MONITORS else series


def is_monitor_score(series: Series) -> bool:
    return series.metric in OF_MONITORS


@dataclass(frozen=True)
class Scores:
    suite: str
    audit: int
    step: int
    items: int
    config: AlertsConfig
    metrics: Mapping[Series, tuple[Metric, str]]
    """Each with the hash of what must match for it to be compared."""
    suites: int = 1
    """In the audit. They share its chance of a false alarm."""
    fingerprint: str | None = None
    was_submitted: bool = False
    versions: str = ""
    """Of the code that gave these numbers."""
    declared: Mapping[str, MetricSpec] = field(default_factory=dict)
    """The metrics of the audit's plugins."""

    @staticmethod
    def keyed(metrics: Iterable[tuple[Metric, str]]) -> dict[Series, tuple[Metric, str]]:
        return {Series.of(metric): (metric, key) for metric, key in metrics}

    @cached_property
    def rules(self) -> dict[Series, SeriesRule]:
        return watched(self.config, self.metrics)

    @cached_property
    def guards(self) -> list[Series]:
        if not any(map(is_monitor_score, self.rules)):
            return []
        found = (Series(self.suite, name) for name in (EFFECT, CHAIN))
        return [series for series in found if (metric := self.get(series)) and metric.per_item]

    @cached_property
    def subjects(self) -> list[Series]:
        return list(dict.fromkeys([*self.guards, *map(subject_of, self.rules)]))

    @cached_property
    def is_intervention(self) -> bool:
        return Series(self.suite, EFFECT) in self.metrics

    @cached_property
    def has_rewards(self) -> bool:
        return any("reward" in series.dims for series in self.metrics)

    @cached_property
    def hides_chains(self) -> bool:
        return any(hides_chains(metric) for metric, _ in self.metrics.values())

    @cached_property
    def rates(self) -> dict[str, Series]:
        rate = Series(self.suite, BEHAVIOR_RATE.name)
        if not self.is_intervention:
            return {BEHAVIOR_RATE.name: rate}
        arms = {"control_rate": 0, "hinted_rate": 1}
        return {name: replace(rate, dims={"arm": arm}) for name, arm in arms.items()}

    @cached_property
    def rarer_class(self) -> int:
        """The items with the behavior or, if they are fewer, those without."""
        rate = self.get(Series(self.suite, BEHAVIOR_RATE.name))
        sums = list(rate.per_item.values()) if rate else []
        return min(sum(has > 0 for has, _ in sums), sum(has < seen for has, seen in sums))

    @cached_property
    def alpha(self) -> float:
        """For each of its series."""
        return self.config.alpha / self.suites / max(len({*self.rules, *self.guards}), 1)

    @cached_property
    def monitors(self) -> set[Series]:
        """The subjects of those that are watched."""
        return {subject_of(series) for series in self.rules if is_monitor_score(series)}

    @cached_property
    def pressure_alpha(self) -> float:
        """For each of those. It takes nothing from the test for a drop."""
        return self.config.alpha / self.suites / len(self.monitors)

    def get(self, series: Series) -> Metric | None:
        """Until there is an earlier fit to freeze, the frozen monitor is the refitted one."""
        found = self.metrics.get(series) or self.metrics.get(series.refitted)
        return found[0] if found else None

    def untested(self, series: Series, reason: str | None) -> Look:
        metric, settings = self.get(series), self.settings(subject_of(series))
        value, declared = metric.value if metric else None, self.declared.get(series.metric)
        return Look(series, "untested", value, reason, settings=settings, declared=declared)

    def spec(self, series: Series) -> MetricSpec:
        return self.declared.get(series.metric) or spec_of(series.metric)

    def settings(self, subject: Series) -> str:
        return self.metrics[subject][1]

    def signal(self, series: Series) -> Signal:
        return Signal(tuple(map(_part, self._ratios(series))), self.spec(series).sign)

    def window(self, subject: Series, past: Past) -> Window:
        """This step alone. It gives the step's items their slots in `past`."""
        own, beside = [subject], []
        if is_monitor_score(subject):
            own = [replace(subject, metric=name) for name in OF_MONITORS]
            own = [series for series in own if self._ratios(series) == [series]]
            beside = list(self.rates.values())
            if MonitorId(str(subject.monitor), str(subject.scope)).can_freeze:
                own += [series.frozen for series in own]
                beside.append(Series(self.suite, LENGTH))
        found = {s: metric for s in (*own, *beside) if (metric := self.get(s)) and metric.per_item}
        slots = past.place({item for metric in found.values() for item in metric.per_item})
        parts = {
            s: tally for s, metric in found.items() if (tally := self._tally(s, metric, slots))
        }
        scored = [series for series in own if series in parts]
        # Windows close on the positives alone: a hack that nearly every rollout has must not
        # hold them open.
        counted = [s for s in scored if s.metric not in (TNR.name, FLAG_RATE.name)]
        counted = counted if self.is_labelled and is_monitor_score(subject) else scored
        return Window(
            self.step,
            self.step,
            steps=1,
            items=len(slots) if scored else 0,
            support=max((parts[series].visits for series in counted), default=0),
            slots=np.unique(np.array(list(slots.values()), dtype=float)),
            parts={_part(series): tally for series, tally in parts.items()},
        )

    @cached_property
    def is_labelled(self) -> bool:
        return any(series.metric == TPR.name for series in self.metrics)

    def _ratios(self, series: Series) -> list[Series]:
        """Pooling TPR and TNR apart lets a step count that has only one or two hacks."""
        if series.metric in PRODUCTS:
            return (
                [series] if self.is_intervention else [replace(series, metric=f) for f in FACTORS]
            )
        return [series]

    def _tally(self, series: Series, metric: Metric, slots: Mapping[str, int]) -> Tally | None:
        totals, weights = np.array(list(metric.per_item.values()), dtype=float).T
        if not (weight := float(weights.sum())) > 0:
            return None
        # An AUROC's weights sum to 1 however large its step was.
        scale = metric.support / weight if abs(weight - 1) < 1e-9 and metric.support else 1.0
        rows = np.array(
            [[slots[item] for item in metric.per_item], totals * scale, weights * scale]
        )
        share = metric.low is None or metric.high is None or 0 <= metric.low <= metric.high <= 1
        visits = metric.support or float(np.minimum(weights, 1).sum())
        return Tally.of(rows, visits, self._unseen(series, metric) * (weight * scale) ** 2, share)

    def _unseen(self, series: Series, metric: Metric) -> float:
        """Its allowances. On an outcome suite, TPR carries g-mean²'s for cross-fitting.

        The factors' own, for a refitted threshold, cancel in their product.
        """
        slope = 1.0
        if series.metric == TNR.name and not self.is_intervention:
            return 0.0
        if series.metric == TPR.name and not self.is_intervention:
            score, tnr = (
                self.get(replace(series, metric=name)) for name in (GMEAN2.name, TNR.name)
            )
            is_trained = MonitorId(str(series.monitor), str(series.scope)).is_trained
            if not (is_trained and score and tnr and tnr.value):
                return 0.0
            metric, slope = score, tnr.value
        return restored(metric).unseen / slope**2 if metric.value is not None else 0.0


def _part(series: Series) -> str:
    return " ".join([*map(str, series.dims.values()), series.metric])


def spec_in(look: Look) -> MetricSpec:
    return look.declared or spec_of(look.series.metric)
