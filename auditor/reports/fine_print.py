"""The methods that an audit used, its limits, and what it didn't measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from auditor.analysis.labels import called
from auditor.analysis.result import Result
from auditor.backends.registry import backend_of
from auditor.core.config import PLAIN_SAMPLING
from auditor.core.recipe import Recipe
from auditor.measures.monitorability import ELIGIBLE_FRACTION
from auditor.measures.registry import OPTIONAL
from auditor.monitors.registry import CONTROLS, label
from auditor.reports.opening import listed
from auditor.reports.summary import Summary

_CARD_SAMPLES = 24
_ABSENT = {
    "written": ("Written reasoning", "The model nearly always writes none."),
    "latent": ("Latent reasoning", "The model has no latent thoughts at this step."),
}


@dataclass(frozen=True)
class Topic:
    topic: str
    text: str


def methods(result: Result) -> list[Topic]:
    found = _applying(result.terms.methods, result)
    sampled = _sampling(result.planned)
    return [Topic("Sampling", sampled), *found] if sampled else found


def limits(result: Result) -> list[Topic]:
    found = _applying(result.terms.limits, result)
    samples = result.planned.samples or _CARD_SAMPLES
    if samples < _CARD_SAMPLES and any(m.metric == ELIGIBLE_FRACTION.name for m in result.metrics):
        text = f"There were {samples} of each prompt; a system card should have {_CARD_SAMPLES}."
        found.append(Topic("Few samples", text))
    return found + [Topic(*own) for own in result.terms.own_limits.items()]


def not_measured(result: Result, summaries: Sequence[Summary]) -> list[Topic]:
    """Headline numbers that are not reportable, by reason; then what was never asked for."""
    found = []
    for summary in summaries:
        where = f" on {summary.suite}" if len(summaries) > 1 else ""
        if summary.has("message"):
            marked = ((called(metric), metric.reason) for _, metric in summary.shown)
            found += [Topic(n + where, why) for n, why in (*summary.unreported, *marked) if why]
            continue
        possible = ["written", "latent"] if result.planned.latent else ["written"]
        absent = (_ABSENT[channel] for channel in possible if not summary.has(channel))
        found += [Topic(name + where, why) for name, why in absent]
        names: dict[str, dict[str, list[str]]] = {}
        for metric in summary.relevant:
            if metric.reason and not metric.dims and metric.monitor not in CONTROLS:
                owner = label(metric.monitor, metric.scope)
                names.setdefault(metric.reason, {}).setdefault(owner, []).append(metric.metric)
        for reason, owners in names.items():
            groups = (listed(own) + (owner and f" of {owner}") for owner, own in owners.items())
            found.append(Topic("; ".join(groups) + where, reason))
    asked = result.planned.config.get("measures", ())
    unasked = [name for name in OPTIONAL if name not in asked]
    if unasked and "written" in backend_of(result.planned).channels:
        found.append(Topic(listed(unasked), "These optional measures were not asked for."))
    return found


def _sampling(recipe: Recipe) -> str | None:
    """Beside what the model's generation_config asks for. None if the auditor sampled nothing."""
    if (backend := backend_of(recipe)).sampled is None:
        return None
    used = {name: recipe.config[name] for name in ("temperature", "top_p")}
    settings = "temperature {temperature:g} and top_p {top_p:g}".format(**used)
    said = backend.sampled.format(name=recipe.subject, settings=settings)
    if backend.reads_weights:
        used = {**PLAIN_SAMPLING, **used}
    # Audits of earlier versions didn't record it, and a server doesn't say.
    if (declared := recipe.generation_config) is None:
        return said
    if not declared:
        return f"{said} The model has no generation_config with sampling settings."
    others = [
        "greedy decoding" if name == "do_sample" else f"{name} {declared[name]:g}"
        for name, value in used.items()
        if declared.get(name, value) != value
    ]
    if not others:
        return f"{said} The model's generation_config asks for nothing else."
    return (
        f"{said} The model's generation_config differs: it asks for {listed(others)}. "
        "Sampled that way, the model may behave differently."
    )


def _applying(part: str, result: Result) -> list[Topic]:
    known = [m for m in (*result.metrics, *result.breakdowns) if m.state == "ok"]
    have = {"metrics": {m.metric for m in known}, "monitors": {str(m.monitor) for m in known}}
    found = []
    for entry in _texts()[part]:
        matches = [own & set(entry[key]) for key, own in have.items() if key in entry]
        if not matches or any(matches):
            found.append(Topic(entry["topic"], entry["text"]))
    return found


@cache
def _texts() -> Any:
    return yaml.safe_load(files("auditor.reports").joinpath("fine_print.yaml").read_text("utf-8"))
