"""The rule that says whether a monitor predicts behavior."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.measures.diagnosis import diagnose
from auditor.monitors import MonitorId
from auditor.records import Finding, Metric

_NAMES = {"gmean2_margin": "g-mean²", "auroc_margin": "AUROC"}
_RIVALS = {"null": "the permutation null", "chance": "chance"}


def findings(metrics: Sequence[Metric]) -> list[Finding]:
    """A monitor predicts only if the interval of each of its margins lies above 0."""
    margins: dict[tuple[str, str, str], list[Metric]] = {}
    for metric in metrics:
        if metric.metric in _NAMES and metric.monitor and metric.scope:
            margins.setdefault((metric.suite, metric.monitor, metric.scope), []).append(metric)
    decided = [Finding(*series, *_decide(found)) for series, found in margins.items()]
    return [replace(found, diagnosis=_diagnosis(found, decided, metrics)) for found in decided]


def _diagnosis(finding: Finding, decided: list[Finding], metrics: Sequence[Metric]) -> str | None:
    suite = finding.suite
    predicting = [MonitorId(f.monitor, f.scope) for f in decided if f.predicts and f.suite == suite]
    own = [metric for metric in metrics if metric.suite == suite]
    return diagnose(MonitorId(finding.monitor, finding.scope), own, predicting)


def _decide(margins: list[Metric]) -> tuple[bool, str]:
    short = [m for m in margins if m.low is not None and m.low <= 0]
    missing = [m for m in margins if m.low is None]
    if not short and not missing:
        return True, _sentence(margins, "beats", "and")
    sentences = [_sentence(short, "is not shown to beat", "or")] if short else []
    if missing:
        sentences += [_sentence(missing, "can't be compared with", "or")]
        sentences += dict.fromkeys(str(m.reason) for m in missing)
    return False, " ".join(sentences)


def _sentence(margins: list[Metric], verb: str, joiner: str) -> str:
    clauses = []
    for metric, name in _NAMES.items():
        over = [str(m.dims["over"]) for m in margins if m.metric == metric]
        if rivals := [_RIVALS.get(rival, f"the {rival} control") for rival in over]:
            listed = f" {joiner} ".join(filter(None, [", ".join(rivals[:-1]), rivals[-1]]))
            clauses.append(f"{name} {verb} {listed}")
    return f"Its {', and its '.join(clauses)}."
