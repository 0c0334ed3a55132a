"""Says what one step means for one monitor or series: a drop, drift, lost support, or nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from auditor.alerts.episodes import Member, Sign, Signs
from auditor.alerts.falls import Comparison, Fall, Track
from auditor.alerts.scores import (
    CHAIN,
    EFFECT,
    FACTORS,
    LENGTH,
    PRODUCTS,
    Scores,
    is_monitor_score,
    subject_of,
)
from auditor.alerts.signals import FEWEST, Bar
from auditor.alerts.windows import Side, Window
from auditor.core.series import Assessment, Look, Series, Shift, Trouble
from auditor.measures.monitorability import AUROC, GMEAN2, TPR
from auditor.measures.registry import spec_of
from auditor.monitors.registry import MonitorId
from auditor.stats.change import Change
from auditor.stats.intervention import MIN_ELIGIBLE

_GUARDS: dict[str, tuple[Trouble, Bar]] = {
    CHAIN: ("drop", Bar(0.25, limit=0.5)),
    EFFECT: ("unreportable", Bar(0.02, limit=MIN_ELIGIBLE)),
}
_MOVED = 0.0005
"""The one-sided level at which a behavior rate must move to confound a drop."""
_CONFIRMED = 0.005
"""The level at which the refit confirms a fall that the frozen fit has shown."""
_SCARCER = 0.75
"""With under this share of its usual positives, a refit may fall for want of examples."""
_SATURATED = 0.2
"""With so few negatives to each positive, g-mean² is slow to show a fall, so TPR is watched."""
_LENGTHENED = 1.2
_LATELY = 5
_AMPLE = 10
"""With so many items of each class, a step that has no score didn't lack them."""


class Judgement(NamedTuple):
    looks: list[Look]
    signs: Signs


@dataclass(frozen=True)
class Judge:
    """Of one subject at one step."""

    track: Track
    scores: Scores
    subject: Series
    step: Window

    def judge(self) -> Judgement:
        """This moves the track on."""
        looks: dict[Series, Look] = {}
        signs: Signs = {}
        for group in self._groups:
            compared = {series: self._compare(series) for series in group}
            kind, fallen = self._outcome(compared)
            looks |= {s: self._look(s, compared[s], kind if s in fallen else None) for s in group}
            for score in dict.fromkeys(series.refitted for series in group):
                member = Member("change", score, self._settings)
                own = [looks[fit] for fit in fallen if fit.refitted == score]
                if not (kind and own):
                    signs[member] = None
                elif lead := next((look for look in own if look.shift), None):
                    since = _since(fallen.values())
                    is_confounded = lead.verdict == "confounded"
                    signs[member] = Sign("confounded" if is_confounded else kind, lead, since)
        self._check_support(looks, signs)
        for series in looks:
            if (rule := self.scores.rules.get(series)) and rule.floor is not None:
                look = looks[series] = self._with_floor(looks[series], rule.floor)
                if look.floor_verdict in ("good", "floor"):
                    sign = Sign("floor", look, self.step.first)
                    signs[Member("floor", series)] = sign if look.floor_verdict == "floor" else None
        self.track.lately = [*self.track.lately[1 - _LATELY :], self.step.support]
        if self.step.items:
            self.track.add(self.step, list(map(self.scores.signal, self._bars)), self._enough)
        # A guard is nobody's series until it has something to say.
        wanted = [x for s, x in looks.items() if not self._is_guard or self._fall(s)]
        return Judgement(wanted, signs)

    @cached_property
    def _bars(self) -> dict[Series, Bar]:
        usual = self.scores.config.min_drop
        rules = {s: r for s, r in self.scores.rules.items() if subject_of(s) == self.subject}
        bars = {series: Bar(rule.min_drop or usual) for series, rule in rules.items()}
        if not bars and self.subject in self.scores.guards:
            return {self.subject: _GUARDS[self.subject.metric][1]}
        for series in [
            s for s in bars if s.metric == GMEAN2.name and not self.scores.is_intervention
        ]:
            tpr = replace(series, metric=TPR.name)
            fits = tpr.refitted, tpr.frozen
            if any(self._is_saturated(fit) or self._fall(fit) for fit in fits):
                bars.setdefault(tpr, bars[series])
        return bars

    @property
    def _groups(self) -> list[list[Series]]:
        """What is weighed together: the scores that are watched in both fits, or else just one."""
        both = [s for s in self._bars if {s.refitted, s.frozen} <= self._bars.keys()]
        return [*filter(None, [both]), *([s] for s in self._bars if s not in both)]

    @property
    def _is_guard(self) -> bool:
        return self.subject not in map(subject_of, self.scores.rules)

    @property
    def _settings(self) -> str:
        return self.scores.settings(self.subject)

    @property
    def _enough(self) -> int:
        return self.scores.config.min_items

    def _is_saturated(self, series: Series) -> bool:
        lately = [*self.track.past.closed[-1:], self.step]
        signals = (self.scores.signal(replace(series, metric=name)) for name in FACTORS)
        positives, negatives = (signal.visits(lately) for signal in signals)
        return negatives < _SATURATED * positives

    def _fall(self, series: Series) -> Fall | None:
        return self.track.fall(self.scores.signal(series))

    def _compare(self, series: Series) -> Comparison | None:
        signal, bar = self.scores.signal(series), self._bars[series]
        if not signal.is_in(self.step):
            return None
        return self.track.look(signal, bar, self.step, self.scores.alpha, self._enough)

    def _outcome(
        self, compared: dict[Series, Comparison | None]
    ) -> tuple[Trouble | None, dict[Series, Fall]]:
        """With the falls behind it. A fit that is brought down gets that as its comparison."""
        # The frozen fit goes first, as it may bring the refit down with it.
        for series, found in sorted(compared.items(), key=lambda pair: not pair[0].dims):
            fall, others = self._fall(series), [s for s in compared if s.dims != series.dims]
            is_new = fall and found and fall.found == self.step.last
            if not (fall and found and is_new and others) or any(map(self._harm, others)):
                continue
            beside = {s: self._beside(s, found) for s in others}
            for other, own in beside.items() if series.dims else ():
                if own and self._confirms(other, own, self._beside(other.frozen, found)):
                    self.track.begin_fall(self.scores.signal(other), own, fall.since)
                    compared[other] = own
            twin = series.refitted if series.dims else series.frozen
            if not any(map(self._harm, others)):
                fall.stands_alone = not _excuses(twin, beside[twin], found)
                fall.is_harmless = not fall.stands_alone and self._is_length(series, found)
        fallen = {series: fall for series in compared if (fall := self._harm(series))}
        fits, fallen_fits = ({bool(s.dims) for s in own} for own in (compared, fallen))
        if fallen_fits == fits or any(fall.stands_alone for fall in fallen.values()):
            return _GUARDS[self.subject.metric][0] if self._is_guard else "drop", fallen
        return ("drift", fallen) if any(series.dims for series in fallen) else (None, {})

    def _harm(self, series: Series) -> Fall | None:
        fall = self._fall(series)
        return None if fall and fall.is_harmless else fall

    def _is_length(self, series: Series, found: Comparison) -> bool:
        """Longer chains move a frozen monitor's scores past its threshold, with no word changed.

        A hack that stops showing would also cost AUROC, about half of what it costs g-mean².
        """
        if not series.dims or series.metric == AUROC.name:
            return False
        auroc = self._beside(replace(series, metric=AUROC.name), found)
        words = self._beside(Series(series.suite, LENGTH), found)
        if auroc is None or words is None:
            return False
        shorter, longer = sorted((words.change.before, words.change.after))
        is_ranked = -auroc.change.difference < abs(found.change.difference) / 4
        return is_ranked and longer >= _LENGTHENED * shorter

    def _beside(self, series: Series, found: Comparison) -> Comparison | None:
        """Another series, over the same steps."""
        return self.track.compare(self.scores.signal(series), found.before, found.after)

    def _confirms(self, refit: Series, own: Comparison, frozen: Comparison | None) -> bool:
        """The refit is noisier, and its own test would often agree only a step or two later."""
        worse, bar = self.scores.spec(refit).sign, own.change.margin(_CONFIRMED)
        if frozen and worse * frozen.change.difference >= 2 * self._bars[refit].least:
            bar = min(bar, worse * frozen.change.difference / 2)
        return worse * own.change.difference >= max(self._bars[refit].least, bar)

    def _look(self, series: Series, found: Comparison | None, kind: Trouble | None) -> Look:
        own = self.scores.signal(series).value([self.step])
        if found is None:
            return replace(self.scores.untested(series, self._why_untested(series)), own=own)
        bar, worse = self._bars[series], self.scores.spec(series).sign
        change, (first, last) = found.change, (found.before[0].first, found.before[-1].last)
        is_back = self.track.has_recovered(self.scores.signal(series), self.step)
        verdict: Assessment = "good" if is_back or bar.is_clear(worse, change) else "unsure"
        look = replace(
            self.scores.untested(series, None),
            verdict="unsure" if self._fall(series) else verdict,
            baseline_step=first,
            baseline_end=None if last == first else last,
            baseline_value=change.before,
            pooled_from=None if (start := found.after[0].first) == self.step.last else start,
            shift=_shift(change),
            items=change.items,
            paired=change.paired,
            least=bar.least,
            own=own,
            detectable=None if self._fall(series) else bar.detectable(change, found.alpha),
        )
        if kind is None or not bar.is_met(worse, change.before, change.after):
            return look
        return self._explained(replace(look, verdict=kind), found)

    def _why_untested(self, series: Series) -> str:
        metric = self.scores.get(series)
        if metric and metric.reason and not self.scores.signal(series).is_in(self.step):
            return str(metric.public_reason)
        kinds = f", {FEWEST} of them with the behavior" if is_monitor_score(series) else ""
        return (
            "There is too little so far. Steps are pooled until each side of a comparison has "
            f"{self._enough} items{kinds}."
        )

    def _explained(self, look: Look, found: Comparison) -> Look:
        series = look.series
        if not is_monitor_score(series):
            return look

        def changes(named: Mapping[str, Series]) -> dict[str, Change]:
            made = {name: self._beside(own, found) for name, own in named.items()}
            return {name: comparison.change for name, comparison in made.items() if comparison}

        rates = changes(self.scores.rates)
        names = FACTORS if series.metric in PRODUCTS else ()
        factors = changes({name: replace(series, metric=name) for name in names})
        fell = [name for name, own in factors.items() if -own.difference > own.margin(0.025)]
        fell = fell or sorted(factors, key=lambda name: factors[name].difference)[:1]
        other = changes({"refitted": series.refitted} if series.dims else {"frozen": series.frozen})
        shifts = {name: _shift(own) for name, own in (rates | factors | other).items()}
        # On an outcome suite, how common the behavior is can't move a monitor's TPR or TNR.
        moved = any(abs(own.difference) > own.margin(_MOVED) for own in rates.values())
        if look.verdict == "drop" and self.scores.is_intervention and moved:
            look = replace(look, verdict="confounded")
        return replace(look, fell=tuple(fell), related=shifts)

    def _check_support(self, looks: dict[Series, Look], signs: Signs) -> None:
        """Alerts when a score goes missing though there was enough to score."""
        series = next((series for series in looks if series in self.scores.rules), None)
        past, track = self.track.past.windows, self.track
        if series is None:
            return
        member = Member("support", series.refitted, self._settings)
        if self.step.items:
            track.unscored, track.gaps, signs[member] = 0, (0, max(track.gaps) if past else 0), None
            return
        count = self.scores.items if self._was_due(series) else 0
        track.unscored, track.gaps = track.unscored + count, (track.gaps[0] + 1, track.gaps[1])
        if past and count and track.has_lost_score(self._enough):
            first, last = past[0].first, past[-1].last
            looks[series] = replace(
                looks[series],
                verdict="unreportable",
                baseline_step=first,
                baseline_end=None if last == first else last,
                baseline_value=self.scores.signal(series).value(past),
            )
            signs[member] = Sign("unreportable", looks[series], last + 1)

    def _was_due(self, series: Series) -> bool:
        """Whether this step should have had a score, and didn't merely lack the behavior."""
        if not (is_monitor_score(series) and self.scores.is_labelled):
            return True
        monitor = MonitorId(str(series.monitor), str(series.scope))
        needs_no_labels = not monitor.is_trained or (monitor.can_freeze and self.track.past.windows)
        is_plain = bool(needs_no_labels) and not self.scores.is_intervention
        return is_plain or self.scores.rarer_class >= _AMPLE

    def _with_floor(self, look: Look, floor: float) -> Look:
        """A small step is pooled with those before it, or chance alone would cross the floor."""
        # With no negatives there is no g-mean², but it could be no higher than TPR.
        series = look.series
        if (
            series.metric == GMEAN2.name
            and replace(series, metric=TPR.name) in self._bars
            and look.own is None
        ):
            series = replace(series, metric=TPR.name)
        metric, signal = self.scores.get(series), self.scores.signal(series)
        value, low, high = (metric.value, metric.low, metric.high) if metric else (None,) * 3
        if self.step.items and (value is None or self.step.items < self._enough):
            past = self.track.past
            side = [*past.closed[-1:], *filter(None, [past.open]), self.step]
            side = side[-1:] if self.step.support >= self._enough else side
            if signal.can_compare(side, self._enough):
                found = signal.estimate(side)
                value, (low, high) = found.value, found.interval
                look = replace(look, floor_from=side[0].first if side[1:] else None)
        if value is None or low is None or high is None:
            return replace(look, floor=floor)
        worse, look = signal.worse, replace(look, floor=floor, floor_value=value)
        if min(worse * low, worse * high) > worse * floor:
            return replace(look, floor_verdict="floor")
        return replace(look, floor_verdict="good" if worse * value <= worse * floor else "unsure")


def _since(falls: Collection[Fall]) -> int:
    """Where the newest trouble began. A fit that fell long before that is another event."""
    newest = max(fall.since for fall in falls)
    return min(fall.since for fall in falls if fall.found >= newest)


def _excuses(fit: Series, own: Comparison | None, fallen: Comparison) -> bool:
    """Whether a fit that held shows the signal to be there still, as the other one falls."""
    if own is None:
        return False
    if fit.dims and _per_step(fallen.after) < _SCARCER * _per_step(fallen.before):
        return True
    spec = spec_of(fit.metric)
    is_better = spec.sign * (own.change.after - fallen.change.after) < 0
    return is_better and own.change.after >= (spec.coin or 0)


def _per_step(side: Side) -> float:
    return sum(window.support for window in side) / sum(window.steps for window in side)


def _shift(found: Change) -> Shift:
    return Shift(found.before, found.after, *found.interval)
