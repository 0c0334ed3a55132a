"""Tests each watched series of one audit against the baseline. Nothing here is stored."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from auditor.alerts.rules import watched
from auditor.config import AlertsConfig, SeriesRule
from auditor.errors import NotReportable
from auditor.measures import WORSE
from auditor.records import Metric
from auditor.series import Look, Series, Shift
from auditor.stats.change import Change, change

_MOVED = 2.6
"""Standard errors by which a behavior rate must move to confound a drop."""


@dataclass(frozen=True)
class Scores:
    """One audit's metrics, each with the hash of what must match for it to be compared."""

    step: int
    metrics: Mapping[Series, tuple[Metric, str]]

    @classmethod
    def of(cls, step: int, keyed: Iterable[tuple[Metric, str]]) -> "Scores":
        return cls(step, {Series.of(metric): (metric, key) for metric, key in keyed})

    def items(self, suite: str) -> int:
        return max(len(m.per_item) for m, _ in self.metrics.values() if m.suite == suite)


def judge(
    config: AlertsConfig, suite: str, now: Scores, baseline: Scores | None, number: int
) -> list[Look]:
    """`number` counts the audits since the baseline. It is 0 for the baseline itself."""
    rules = watched(config, now.metrics)
    looks = []
    for series, rule in rules.items():
        if series.suite != suite:
            continue
        if baseline is None:
            reason = "There is no baseline: no audit so far has a watched score that is reportable."
            look = Look(series, "untested", reason=reason)
        elif number == 0:
            look = Look(series, "baseline")
        else:
            # Over any number of looks, these sum to less than alpha.
            alpha = config.alpha / (number * (number + 1)) / len(rules)
            look = _Pair(baseline, now, config.min_items).test(series, rule, config, alpha)
        metric, _ = now.metrics.get(series) or now.metrics[series.refitted]
        looks.append(_with_floor(replace(look, value=metric.value), metric, rule.floor))
    return looks


@dataclass(frozen=True)
class _Pair:
    baseline: Scores
    now: Scores
    min_items: int

    def test(self, series: Series, rule: SeriesRule, config: AlertsConfig, alpha: float) -> Look:
        look = Look(series, "untested", baseline_step=self.baseline.step)
        try:
            before, after = self._metrics(series)
            look = replace(look, baseline_value=before.value)
            if after.value is None and self._has_lost_support(series):
                return replace(look, verdict="unreportable", reason=after.reason)
            found = change(before, after, self.min_items)
        except NotReportable as refusal:
            return replace(look, reason=str(refusal))

        least = rule.min_drop or config.min_drop
        look = replace(look, shift=_shift(found), items=found.items, paired=found.paired)
        look = replace(look, detectable=found.detectable(alpha, least))
        loss = WORSE[series.metric] * found.difference
        if loss >= least and loss > found.margin(alpha):
            return self._explain(look)
        # Recovery takes more than missing the bar, or a score near it would alert again and again.
        good = loss < least / 2 or loss < min(least, found.margin(0.025))
        return replace(look, verdict="good" if good else "unsure")

    def _metrics(self, series: Series) -> tuple[Metric, Metric]:
        if self.now.step <= self.baseline.step:
            raise NotReportable(
                f"It is not after the baseline, step {self.baseline.step}. "
                "`auditor baseline` moves that."
            )
        # At the baseline, the frozen monitor is the refitted one.
        before, key = self.baseline.metrics.get(series.refitted, (None, None))
        after, own_key = self.now.metrics.get(series, (None, None))
        if before is None or after is None or key != own_key:
            raise NotReportable(
                "Its suite, sampling or monitor differs from the baseline's. "
                "`auditor baseline` moves that."
            )
        if before.value is None:
            raise NotReportable(f"The baseline's score is not reportable. {before.reason}")
        return before, after

    def _has_lost_support(self, series: Series) -> bool:
        """As opposed to being a smaller audit, or lacking a file that the frozen monitor needs."""
        enough = min(self.min_items, self.baseline.items(series.suite))
        refitted, _ = self.now.metrics[series.refitted]
        return refitted.value is None and self.now.items(series.suite) >= enough

    def _explain(self, look: Look) -> Look:
        series = look.series
        if not series.monitor:
            return replace(look, verdict="drop")
        rate = Series(series.suite, "behavior_rate")
        arms = {"control_rate": 0, "hinted_rate": 1}
        rates = self._changes({name: replace(rate, dims={"arm": n}) for name, n in arms.items()})
        rates = rates or self._changes({"behavior_rate": rate})
        moved = any(abs(found.difference) > _MOVED * found.stderr for found in rates.values())

        names = ("tpr", "tnr") if series.metric.startswith("gmean2") else ()
        factors = self._changes({name: replace(series, metric=name) for name in names})
        fell = [name for name, found in factors.items() if -found.difference > found.margin(0.025)]
        fell = fell or sorted(factors, key=lambda name: factors[name].difference)[:1]

        other = {"refitted": series.refitted} if series.dims else {"frozen": series.frozen}
        related = rates | factors | self._changes(other)
        shifts = {name: _shift(found) for name, found in related.items()}
        look = replace(look, fell=tuple(fell), related=shifts)
        return replace(look, verdict="confounded" if moved else "drop")

    def _changes(self, named: Mapping[str, Series]) -> dict[str, Change]:
        found = {}
        for name, series in named.items():
            with suppress(NotReportable):
                found[name] = change(*self._metrics(series), min_items=1)
        return found


def _with_floor(look: Look, metric: Metric, floor: float | None) -> Look:
    if floor is None or metric.value is None or metric.low is None or metric.high is None:
        return replace(look, floor=floor)
    worse = WORSE[metric.metric]
    if min(worse * metric.low, worse * metric.high) > worse * floor:
        return replace(look, floor=floor, floor_verdict="floor")
    good = worse * metric.value <= worse * floor
    return replace(look, floor=floor, floor_verdict="good" if good else "unsure")


def _shift(found: Change) -> Shift:
    return Shift(found.before, found.after, *found.interval)
