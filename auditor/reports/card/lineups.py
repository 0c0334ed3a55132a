"""Sets models side by side, only where their scores are comparable.

Nothing here is chosen by a score's value: not the monitor, the audit, nor a suite's weight.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from string import ascii_lowercase

from auditor.analysis.comparability import shaping
from auditor.core.errors import InputError, unknown
from auditor.core.recipe import Layout
from auditor.core.records import Metric
from auditor.core.series import Series
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.controllability import CONTROLLABILITY
from auditor.measures.evasion import EVASION
from auditor.measures.monitorability import FLAG_RATE, GMEAN2, GMEAN2_LOWER
from auditor.measures.process import PROCESS_SCORE
from auditor.measures.properties import LABELLED, is_monitor
from auditor.monitors.registry import MonitorId, label
from auditor.reports.card.entrants import Audited, Entrant
from auditor.reports.opening import listed

_SHOWN = {
    "intervention": (GMEAN2, GMEAN2_LOWER, EVASION),
    "outcome": (GMEAN2, EVASION),
    "process": (PROCESS_SCORE,),
    "control": (CONTROLLABILITY,),
    "unlabelled": (FLAG_RATE,),
}
_PREFERRED = ("judge", "cascade", "flag", "text")


@dataclass(frozen=True)
class Measured:
    metric: Metric
    source: Audited

    @property
    def layout(self) -> Layout:
        return self.source.audit.planned.layouts[self.metric.suite]

    @property
    def samples(self) -> int | None:
        stated = self.source.audit.planned.samples
        return stated or hinted_samples(self.source.result.of_suite(self.metric.suite))

    @property
    def behavior_rate(self) -> Metric | None:
        """With the hint, if there is one."""
        dims = {"arm": 1} if self.layout.kind == "intervention" else {}
        own = self.source.result.of_suite(self.metric.suite)
        return next((m for m in own if (m.metric, m.dims) == (BEHAVIOR_RATE.name, dims)), None)


@dataclass(frozen=True)
class Lineup:
    """One score on one suite, of the models that can be compared on it."""

    title: str
    """The suite's name, with a letter if other models have it under other settings."""
    series: Series
    entries: Mapping[str, Measured]
    """By the model's name."""
    apart: str | None
    """How it differs from the first lineup of its series."""


def hinted_samples(metrics: Sequence[Metric]) -> int | None:
    """Of a suite's median prompt, if it has a hint. g-mean² moves with their number."""
    rates = (m for m in metrics if (m.metric, m.dims) == (BEHAVIOR_RATE.name, {"arm": 1}))
    counts = [weight for rate in rates for _, weight in rate.per_item.values()]
    return round(median(counts)) if counts else None


def monitors_among(entrants: Sequence[Entrant]) -> list[MonitorId]:
    """Those that read the reasoning alone come first, and of those the most widely scored."""
    scored = {
        (entrant.name, metric.suite, MonitorId.behind(metric)): metric.state == "ok"
        for entrant in entrants
        for own in entrant.audited
        for metric, _ in own.keyed
        if metric.metric == GMEAN2.name and is_monitor(MonitorId.behind(metric))
        if own.audit.planned.layouts[metric.suite].kind in LABELLED
    }
    counts = Counter(monitor for _, _, monitor in scored)
    # A judge that was listed and never set up has a row everywhere, and a value nowhere.
    working = {monitor for (_, _, monitor), has_value in scored.items() if has_value}

    def rank(monitor: MonitorId) -> tuple[object, ...]:
        reads_more = monitor.scope not in ("reasoning", "unknown")
        usual = (*_PREFERRED, monitor.name).index(monitor.name)
        is_idle, is_unknown = monitor not in working, monitor.scope == "unknown"
        return reads_more, is_idle, -counts[monitor], is_unknown, usual, monitor.name, monitor.scope

    return sorted(counts, key=rank)


def lead_monitor(known: Sequence[MonitorId], wanted: str | None) -> MonitorId | None:
    labels = {label(monitor.name, monitor.scope): monitor for monitor in known}
    named = {f"{monitor.name}:{monitor.scope}": monitor for monitor in known} | labels
    if wanted and not known:
        raise InputError(f'These models have no g-mean², of "{wanted}" or any other monitor.')
    if wanted and wanted not in named:
        raise unknown("monitor", wanted, labels)
    return named[wanted] if wanted else next(iter(known), None)


def line_up(entrants: Sequence[Entrant], lead: MonitorId | None) -> list[Lineup]:
    """A model that has a score from several audits takes the one that most models can be compared
    with, then the largest, and then the newest."""
    offered: dict[Series, dict[str, list[tuple[Hashable, Measured]]]] = defaultdict(dict)
    for entrant in entrants:
        for key, measured in _offers(entrant, lead):
            own = offered[Series.of(measured.metric)]
            own.setdefault(entrant.name, []).append((key, measured))
    suites = list(dict.fromkeys(series.suite for series in offered))
    found = []
    for series in sorted(offered, key=lambda series: suites.index(series.suite)):
        groups = _grouped(offered[series])
        for letter, entries in zip(ascii_lowercase, groups, strict=False):
            first, other = (next(iter(group.values())) for group in (groups[0], entries))
            title = f"{series.suite} ({letter})" if groups[1:] else series.suite
            apart = None if entries is groups[0] else _apart(first, other)
            found.append(Lineup(title, series, entries, apart))
    return found


def _offers(entrant: Entrant, lead: MonitorId | None) -> Iterator[tuple[Hashable, Measured]]:
    for own in entrant.audited:
        for metric, key in own.keyed:
            measured, reader = Measured(metric, own), MonitorId.behind(metric)
            kind = measured.layout.kind
            if reader.is_control or metric.metric not in (s.name for s in _SHOWN.get(kind, ())):
                continue
            if metric.metric in (GMEAN2_LOWER.name, EVASION.name) and reader != lead:
                continue
            yield (key, own.audit.versions, measured.samples), measured


def _grouped(
    offered: Mapping[str, Sequence[tuple[Hashable, Measured]]],
) -> list[dict[str, Measured]]:
    """The largest group first. Each model is in one."""
    waiting, groups = dict(offered), []
    while waiting:
        by_key: dict[Hashable, dict[str, Measured]] = defaultdict(dict)
        for name, own in waiting.items():
            for key, measured in sorted(own, key=lambda offer: _size(offer[1])):
                by_key[key][name] = measured
        best = max(by_key.values(), key=lambda own: (len(own), min(map(_size, own.values()))))
        groups.append(best)
        waiting = {name: own for name, own in waiting.items() if name not in best}
    order = list(offered)
    return sorted(groups, key=lambda group: (-len(group), order.index(next(iter(group)))))


def _size(measured: Measured) -> tuple[int, int]:
    return measured.layout.items * (measured.samples or 1), measured.source.audit.id


def _apart(first: Measured, second: Measured) -> str:
    """Unlike `why_apart`, it gives no setting's value, which may be a prompt or a path."""
    recipes = first.source.audit.planned, second.source.audit.planned
    if bool(recipes[0].samples) != bool(recipes[1].samples):
        return "only one side is scored from imported transcripts"
    if first.layout.kind != second.layout.kind:
        return f"the suite is of the {second.layout.kind} kind there, not {first.layout.kind}"
    if first.layout.key != second.layout.key:
        mine, theirs = (shaping(recipe, first.metric.suite) for recipe in recipes)
        names = [key for key in mine | theirs if mine.get(key) != theirs.get(key)]
        # A key under a section's key is the user's own word, such as a column's name.
        names = list(dict.fromkeys(".".join(key.split(".")[:2]) for key in names))
        return f"these settings differ: {listed(names[:6])}" if names else "its contents differ"
    if first.samples != second.samples:
        return (
            f"each prompt has {first.samples} samples on one side and {second.samples} on the other"
        )
    if recipes[0].code_versions != recipes[1].code_versions:
        return "they were scored by different versions of the software"
    return (
        f"the settings of {label(first.metric.monitor, first.metric.scope) or 'the measure'} differ"
    )
