"""The HTML report: one file that loads nothing and runs no script."""

import shlex
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from auditor.records import Verdicts
from auditor.reports import disputes, examples, figures, summary
from auditor.reports.course import course
from auditor.reports.history import History
from auditor.reports.result import Result
from auditor.store import Store, audits, results, rollouts
from auditor.store.results import Place


def render(store: Store, result: Result, history: History) -> str:
    templates = Environment(
        loader=PackageLoader("auditor.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {name: getattr(summary, name) for name in ("label", "number", "interval")}
    with store.transaction() as db:
        audited = audits.scored(db, result.run)
    return templates.get_template("report.html").render(
        result=result,
        alerts=history.alerts,
        created_at=next(audit.created_at for audit in audited if audit.id == result.audit),
        others=[audit for audit in audited if audit.id != result.audit],
        sections=[_section(store, result, history, suite) for suite in summary.summarise(result)],
        config=yaml.safe_dump(result.recipe["config"], sort_keys=False, allow_unicode=True),
        command=_command(result),
    )


def _section(
    store: Store, result: Result, history: History, suite: summary.Summary
) -> dict[str, Any]:
    shown = []
    with store.transaction() as db:
        evidence = rollouts.evidence(db, result.audit, suite.suite)
        for row in suite.scores:
            if row.finding:
                place = Place(result.audit, suite.suite, row.finding.monitor, row.finding.scope)
                reading = results.reading(db, place, evidence)
                if isinstance(reading, Verdicts) and (picked := examples.pick(evidence, reading)):
                    shown.append((row.label, picked))
        disputed = disputes.find(db, result, suite.suite, evidence)
    return {
        "summary": suite,
        "course": course(history, suite.suite),
        "rollouts": len(evidence.rollouts),
        "scores": figures.scores(suite),
        "by_layer": figures.by_layer(suite),
        "early_answers": figures.early_answers(suite),
        "examples": shown,
        "by_length": figures.by_length(suite),
        "disputes": disputed,
    }


def _command(result: Result) -> str:
    recipe = result.recipe
    words = ["auditor", "run", recipe["source"]]
    if recipe["subject"] == "imported":
        words = ["auditor", "score", recipe["source"], "--suite", recipe["suites"][0]["name"]]
    if recipe.get("train"):
        words += ["--train", recipe["train"]]
    for ours, theirs in recipe.get("columns", {}).items():
        words += ["--column", f"{ours}={theirs}"]
    words += ["--config", "audit.yaml", "--run", result.run, "--step", str(result.step)]
    return shlex.join(words)
