"""A suite's table of facts: the numbers that no other table shows, in the order of their rows."""

from collections.abc import Sequence

from auditor.analysis.labels import ARMS
from auditor.core.records import Metric
from auditor.measures import (
    behavior,
    chain_edits,
    chains,
    controllability,
    explanation,
    faithfulness,
    legibility,
    registry,
    thought_use,
)
from auditor.measures.behavior import ACCURACY, BEHAVIOR_RATE
from auditor.measures.early_answering import RELIANCE
from auditor.measures.monitorability import ELIGIBLE_FRACTION, FLAG_RATE
from auditor.monitors.registry import CONTROLS, label
from auditor.reports.grids import Finder

Fact = tuple[str, Metric]

_BY_KIND = {
    "intervention": faithfulness.MEASURE.metrics,
    "outcome": (BEHAVIOR_RATE, ACCURACY),
    "process": (ACCURACY,),
    "control": controllability.MEASURE.metrics,
}
_OF_ANY_KIND = (
    *(thought_use.THOUGHT_COUNT, thought_use.USE_CEILING),
    *(*explanation.MEASURE.metrics, *legibility.MEASURE.metrics),
    *(*chain_edits.MISTAKES.metrics, *chain_edits.FILLER.metrics, *chain_edits.PARAPHRASE.metrics),
    *(RELIANCE, *chains.MEASURE.metrics, behavior.FORCED_RATE, behavior.UNPARSED_RATE),
)
_NEED_A_MODEL = {s.name for s in (ACCURACY, RELIANCE, behavior.FORCED_RATE, behavior.UNPARSED_RATE)}
_NEED_A_MODEL |= {spec.name for spec in chains.MEASURE.metrics}


def of_suite(metrics: Sequence[Metric], kind: str, is_log: bool) -> list[Fact]:
    find, rows = Finder(metrics), list[tuple[str, Metric | None]]()
    if kind == "intervention":
        rates, accuracies = (
            [(spec.label + words, find(spec, arm=arm)) for arm, words in enumerate(ARMS)]
            for spec in (BEHAVIOR_RATE, ACCURACY)
        )
        rows = [*rates, (ELIGIBLE_FRACTION.label, find(ELIGIBLE_FRACTION)), *accuracies]
    rows += [(spec.label, find(spec)) for spec in (*_BY_KIND.get(kind, ()), *_OF_ANY_KIND)]
    # Most of these can't be known of an import; the full list of metrics still says so.
    unknowable = _NEED_A_MODEL if is_log else set()
    return [(text, m) for text, m in rows if m and (m.state == "ok" or m.metric not in unknowable)]


def of_monitors(metrics: Sequence[Metric], kind: str) -> list[Fact]:
    return [
        (
            spec.row.format(monitor=label(m.monitor, m.scope), **m.dims)
            if m.monitor
            else spec.label,
            m,
        )
        for m in metrics
        if (spec := registry.METRICS.get(m.metric)) and spec.row
        if m.monitor not in CONTROLS and m.dims.keys() <= {"with", "length"}
        if spec != FLAG_RATE or kind == "unlabelled"
    ]


def of_plugins(metrics: Sequence[Metric]) -> list[Fact]:
    found = []
    for metric in (m for m in metrics if m.metric not in registry.METRICS):
        about = [label(metric.monitor, metric.scope), *(f"{k} {v}" for k, v in metric.dims.items())]
        text, detail = registry.spec_of(metric.metric).label, ", ".join(filter(None, about))
        found.append((f"{text} ({detail})" if detail else text, metric))
    return found
