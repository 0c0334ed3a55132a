"""A report for programs: JSON, CSV, and the `model-index` of a Hugging Face card."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from auditor.analysis.bars import of_metric
from auditor.analysis.flaws import Flaw, flaws_of
from auditor.core.errors import InputError
from auditor.core.notes import Note
from auditor.core.records import Metric
from auditor.monitors.registry import label
from auditor.reports import opening
from auditor.reports.report import Report

_FIELDS = (
    *("suite", "metric", "monitor", "scope", "dims"),
    *("value", "low", "high", "stderr", "support", "state", "reason", "note"),
)
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n]")


def as_json(report: Report) -> str:
    suites, gate = report.suites, report.gate
    more = {
        "history": report.history,
        "pressure": report.pressure,
        "wording": [{"alert": number} | vars(own) for number, own in report.wording.items()],
        "disagreements": [dispute for suite in suites for dispute in suite.disputes],
        "verdicts": [
            vars(channel) | {"sentence": opening.of_channel(channel)}
            for suite in suites
            for channel in suite.summary.channels
        ],
        "gate": {"policy": report.policy, "passed": gate.passed, "checks": gate.checks},
        "changes": [own for suite in suites for own in (suite.lost_chain, *suite.changes) if own],
        "disclosure": report.disclosure,
        "methods": report.methods,
        "limits": report.limits,
        "not_measured": report.not_measured,
        "command": report.command,
    }
    return to_json(report.result.to_dict() | more, indent=2, ensure_ascii=True).decode() + "\n"


def as_csv(report: Report) -> str:
    """Every metric of the audit, unrounded, after any pair's flaws."""
    result, rows = report.result, list[Sequence[object]]()
    for metric in (*map(_as_metric, flaws_of(result)), *result.metrics, *result.breakdowns):
        own = metric.to_dict() | {"dims": json.dumps(metric.dims) if metric.dims else None}
        rows.append([result.run, result.step, result.audit, *(own[name] for name in _FIELDS)])
    return spreadsheet([["run", "step", "audit", *_FIELDS], *rows])


def spreadsheet(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which no text is a formula."""
    text = io.StringIO()
    # Quoted text stays in one cell even where a spreadsheet splits on semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for cells in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells)
    return text.getvalue()


def _as_metric(flaw: Flaw) -> Metric:
    row = Metric(flaw.suite, "flaw", dims={"name": flaw.name}, reason=flaw.found.reason)
    if flaw.found.answer == "unknown":
        return row
    value = float(flaw.found.answer == "yes")
    notes = (Note("caveat", flaw.found.reason),)
    return replace(row, value=value, state="ok", reason=None, notes=notes)


def as_model_index(report: Report) -> str:
    """The reportable numbers of the report's tables, as they are rounded there."""
    from huggingface_hub import EvalResult, ModelCardData

    results, (task_type, task_name) = [], report.result.terms.task
    for summary in (suite.summary for suite in report.suites):
        for name, metric in summary.shown:
            if metric.state != "ok":
                continue
            shown = vars(of_metric(metric))
            numbers = {key: float(text.replace(",", "")) for key, text in shown.items()}
            more: dict[str, Any] = {"items": metric.support, "step": report.result.step}
            results.append(
                EvalResult(
                    task_type=task_type,
                    task_name=task_name,
                    dataset_type=summary.suite,
                    dataset_name=summary.suite,
                    metric_type=metric.metric,
                    metric_name=name,
                    metric_value=numbers.pop("value"),
                    metric_config=label(metric.monitor, metric.scope) or None,
                    metric_args=numbers | more | dict(metric.dims),
                )
            )
    if not results:
        raise InputError(f"Audit {report.result.audit} has no reportable number to put in a card.")
    pairs = (suite.summary for suite in report.suites if suite.summary.flaws)
    comments = [f"# {json.dumps(own.suite)}: {opening.of_flaws(own).claim}" for own in pairs]
    card = ModelCardData(model_name=report.result.run, eval_results=results).to_yaml()
    return "\n".join([*comments, card, ""])
