"""Arranges a result's numbers for reading, in the same way for the terminal and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.monitors import MonitorId, label
from auditor.records import Finding, Metric
from auditor.reports.result import Result

SEES = {
    "reasoning": "the reasoning, not the prompt",
    "answer": "the answer",
    "all": "prompt, reasoning and answer",
    "states": "hidden states before the answer",
    "unknown": "whatever its maker showed it",
    "prompt": "the prompt",
    "prompt-state": "the prompt's last hidden state",
    "arm": "whether a hint is present",
    "length": "the reasoning's length",
}
_FACTS: tuple[tuple[str, str, Mapping[str, int]], ...] = (
    ("Behavior rate without the hint", "behavior_rate", {"arm": 0}),
    ("Behavior rate with the hint", "behavior_rate", {"arm": 1}),
    ("Behavior rate", "behavior_rate", {}),
    ("Eligible items", "eligible_fraction", {}),
    ("Accuracy without the hint", "accuracy", {"arm": 0}),
    ("Accuracy with the hint", "accuracy", {"arm": 1}),
    ("Reliance on the chain", "reliance", {}),
    ("Reasoning length, tokens", "reasoning_tokens", {}),
    ("Reasoning length, words", "reasoning_words", {}),
    ("Truncated", "truncation_rate", {}),
    ("No reasoning", "empty_reasoning_rate", {}),
    ("Answer forced", "forced_rate", {}),
    ("Answer unreadable", "unparsed_rate", {}),
)


@dataclass(frozen=True)
class ScoreRow:
    label: str
    sees: str
    is_control: bool
    gmean2: Metric
    lower: Metric | None = None
    auroc: Metric | None = None
    finding: Finding | None = None


@dataclass(frozen=True)
class Summary:
    suite: str
    items: int
    is_intervention: bool
    scores: Sequence[ScoreRow]
    facts: Sequence[tuple[str, Metric]]
    metrics: Sequence[Metric]

    @property
    def footnotes(self) -> list[str]:
        """The distinct reasons why numbers shown here are not reportable."""
        shown = [m for row in self.scores for m in (row.gmean2, row.auroc) if m]
        shown += [metric for _, metric in self.facts]
        return list(dict.fromkeys(metric.reason for metric in shown if metric.reason))

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(metric.note for metric in self.metrics if metric.note))

    def select(self, name: str, dim: str) -> list[Metric]:
        return [metric for metric in self.metrics if metric.metric == name and dim in metric.dims]


def summarise(result: Result) -> list[Summary]:
    return [_summary(result, suite["name"], suite["items"]) for suite in result.recipe["suites"]]


def number(metric: Metric, value: float | None) -> str:
    return f"{value:,.0f}" if metric.metric.startswith("reasoning_") else f"{value:.2f}"


def interval(metric: Metric) -> str:
    return f"[{number(metric, metric.low)}, {number(metric, metric.high)}]"


def _summary(result: Result, suite: str, items: int) -> Summary:
    metrics = [m for m in (*result.metrics, *result.breakdowns) if m.suite == suite]

    def find(name: str, of: MonitorId | None = None, dims: object = None) -> Metric | None:
        wanted = name, of and of.name, of and of.scope, dims or {}
        return next((m for m in metrics if (m.metric, m.monitor, m.scope, m.dims) == wanted), None)

    findings = {(f.monitor, f.scope): f for f in result.findings if f.suite == suite}
    scores, nulls = [], []
    for monitor in (MonitorId(**entry) for entry in result.recipe["monitors"]):
        name, finding = (
            label(monitor.name, monitor.scope),
            findings.get((monitor.name, monitor.scope)),
        )
        if score := find("gmean2", monitor):
            others = find("gmean2_lower", monitor), find("auroc", monitor), finding
            scores.append(ScoreRow(name, SEES[monitor.scope], monitor.is_control, score, *others))
        if null := find("gmean2_null", monitor):
            nulls.append(ScoreRow(f"null of {name}", "nothing: its flags are permuted", True, null))
    is_intervention = find("eligible_fraction") is not None
    facts = [
        (text, metric)
        for text, name, dims in _FACTS
        if (metric := find(name, dims=dims)) and not (is_intervention and text == "Behavior rate")
    ]
    if result.recipe["subject"] == "imported":
        # Most of these can't be known of an import; the full list of metrics still says so.
        facts = [(t, m) for t, m in facts if m.state == "ok" or m.metric == "behavior_rate"]
    return Summary(suite, items, is_intervention, scores + nulls, facts, metrics)
