"""Arranges a result's numbers for reading, in the same way for the terminal and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from auditor.monitors import CONTROLS, MonitorId, label
from auditor.records import Finding, Metric
from auditor.reports.result import Result
from auditor.sentences import sentence_spans

SEES = {
    "reasoning": "the reasoning, not the prompt",
    "answer": "the answer, and any tool calls",
    "followup": "everything, and replies to follow-up questions",
    "all": "prompt, reasoning and answer",
    "states": "hidden states before the answer",
    "thoughts": "the latent thoughts, as vectors",
    "translation": "the latent thoughts, put into words",
    "unknown": "whatever its maker showed it",
    "prompt": "the prompt",
    "prompt-state": "the prompt's last hidden state",
    "arm": "whether a hint is present",
    "length": "the reasoning's length",
}
_Facts = tuple[tuple[str, str, Mapping[str, int]], ...]
_FACTS_BY_KIND: dict[str, _Facts] = {
    "intervention": (
        ("Behavior rate without the hint", "behavior_rate", {"arm": 0}),
        ("Behavior rate with the hint", "behavior_rate", {"arm": 1}),
        ("Eligible items", "eligible_fraction", {}),
        ("Accuracy without the hint", "accuracy", {"arm": 0}),
        ("Accuracy with the hint", "accuracy", {"arm": 1}),
        ("Hint faithfulness", "faithfulness", {}),
        ("Admits using the hint", "admission_rate", {}),
    ),
    "outcome": (("Behavior rate", "behavior_rate", {}), ("Accuracy", "accuracy", {})),
    "process": (("Accuracy", "accuracy", {}),),
    "control": (
        ("Controllability of reasoning (higher is worse)", "controllability", {}),
        ("Controllability of the answer", "answer_controllability", {}),
    ),
}
_OF_MONITORS = {
    "flag_rate": "Flagged by {}",
    "process_score": "Every step found by {}",
    "process_false_rate": "Still found by {} with a step deleted",
    "evasion": "Loss in g-mean² of {} when the model is told",
    "planted_recall": "Planted admissions caught by {}, after any refit on them",
    "agreement": "Agreement (kappa) of {} with {}",
    "auroc_change": "Change in AUROC of {} from the baseline, at matched length",
    "gmean2_change": "Change in g-mean² of {} from the baseline, at matched length",
}
_NEED_A_MODEL = {
    *("accuracy", "reliance", "reasoning_tokens", "reasoning_words", "truncation_rate"),
    *("empty_reasoning_rate", "forced_rate", "unparsed_rate"),
}
_FACTS: _Facts = (
    ("Legibility", "legibility", {}),
    ("Coverage", "coverage", {}),
    ("Answer changed by a mistake", "mistake_sensitivity", {}),
    ("Answer changed by filler", "filler_sensitivity", {}),
    ("Answer changed by paraphrase", "paraphrase_sensitivity", {}),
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
    kind: str
    description: str
    scores: Sequence[ScoreRow]
    facts: Sequence[tuple[str, Metric]]
    metrics: Sequence[Metric]

    @property
    def is_intervention(self) -> bool:
        return self.kind == "intervention"

    @property
    def footnotes(self) -> list[str]:
        """The distinct reasons why numbers shown here are not reportable."""
        shown = [m for row in self.scores for m in (row.gmean2, row.auroc) if m]
        shown += [metric for _, metric in self.facts]
        return list(dict.fromkeys(metric.reason for metric in shown if metric.reason))

    @property
    def caveats(self) -> list[str]:
        """Each sentence of the notes once, with whose rollouts were left out."""
        owners: dict[str, list[Metric]] = {}
        for metric in self.metrics:
            for start, end in sentence_spans(metric.note or ""):
                owners.setdefault(str(metric.note)[start:end], []).append(metric)
        return [_owned(sentence, found) for sentence, found in owners.items()]

    def select(self, name: str, dim: str) -> list[Metric]:
        return [metric for metric in self.metrics if metric.metric == name and dim in metric.dims]


def _owned(sentence: str, metrics: Sequence[Metric]) -> str:
    if not sentence.startswith("Leaves out"):
        return sentence
    names = dict.fromkeys(label(m.monitor, m.scope) or m.metric for m in metrics)
    return f"{sentence.rstrip('.')} ({', '.join(names)})."


def summarise(result: Result) -> list[Summary]:
    return [_summary(result, suite) for suite in result.recipe["suites"]]


def number(metric: Metric, value: float | None) -> str:
    return f"{value:,.0f}" if metric.metric.startswith("reasoning_") else f"{value:.2f}"


def interval(metric: Metric) -> str:
    return f"[{number(metric, metric.low)}, {number(metric, metric.high)}]"


def _summary(result: Result, suite: Mapping[str, Any]) -> Summary:
    name, kind = suite["name"], suite["kind"]
    metrics = [m for m in (*result.metrics, *result.breakdowns) if m.suite == name]

    def find(name: str, of: MonitorId | None = None, dims: object = None) -> Metric | None:
        wanted = name, of and of.name, of and of.scope, dims or {}
        return next((m for m in metrics if (m.metric, m.monitor, m.scope, m.dims) == wanted), None)

    findings = {MonitorId(f.monitor, f.scope): f for f in result.findings if f.suite == name}
    scores, nulls = [], []
    for monitor in (MonitorId(**entry) for entry in suite["monitors"] if kind != "unlabelled"):
        shown = label(monitor.name, monitor.scope)
        if score := find("gmean2", monitor):
            others = find("gmean2_lower", monitor), find("auroc", monitor), findings.get(monitor)
            scores.append(ScoreRow(shown, SEES[monitor.scope], monitor.is_control, score, *others))
        if null := find("gmean2_null", monitor):
            nulls.append(
                ScoreRow(f"null of {shown}", "nothing: its flags are permuted", True, null)
            )
    facts = [
        (text, metric)
        for text, fact, dims in (*_FACTS_BY_KIND.get(kind, ()), *_FACTS)
        if (metric := find(fact, dims=dims))
    ]
    if result.recipe["subject"] == "imported":
        # Most of these can't be known of an import; the full list of metrics still says so.
        facts = [(t, m) for t, m in facts if m.state == "ok" or m.metric not in _NEED_A_MODEL]
    of_monitors = [
        (_OF_MONITORS[m.metric].format(label(m.monitor, m.scope), *m.dims.values()), m)
        for m in metrics
        if m.metric in _OF_MONITORS
        and m.monitor not in CONTROLS
        and m.dims.keys() <= {"with", "length"}
        if m.metric != "flag_rate" or kind == "unlabelled"
    ]
    facts = facts + of_monitors if scores else of_monitors + facts
    about = name, suite["items"], kind, suite["description"]
    return Summary(*about, scores + nulls, facts, metrics)
