"""The methods that an audit used, its limits, and what it didn't measure."""

from collections.abc import Iterator, Sequence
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
    found = list(_applying("methods", result))
    sampled = _sampling(result.planned)
    return [Topic("Sampling", sampled), *found] if sampled else found


def limits(result: Result) -> list[Topic]:
    found = list(_applying("limits", result))
    samples = result.planned.samples or _CARD_SAMPLES
    if samples < _CARD_SAMPLES and any(m.metric == ELIGIBLE_FRACTION.name for m in result.metrics):
        text = f"There were {samples} of each prompt; a system card should have {_CARD_SAMPLES}."
        found.append(Topic("Few samples", text))
    if not backend_of(result.planned).has_model:
        text = "The transcripts and labels were made elsewhere, and are taken as they came."
        found.append(Topic("Imported data", text))
    return found


def not_measured(result: Result, summaries: Sequence[Summary]) -> list[Topic]:
    """Headline numbers that are not reportable, by reason; then what was never asked for."""
    found = []
    for summary in summaries:
        where = f" on {summary.suite}" if len(summaries) > 1 else ""
        if summary.is_pair:
            marked = ((called(metric), metric.reason) for _, metric in summary.shown)
            found += [Topic(n + where, why) for n, why in (*summary.unreported, *marked) if why]
            continue
        has = {channel.name for channel in summary.channels}
        possible = ["written", "latent"] if result.planned.latent else ["written"]
        found += [Topic(_ABSENT[c][0] + where, _ABSENT[c][1]) for c in possible if c not in has]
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
    if unasked and not result.is_pair:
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


def _applying(part: str, result: Result) -> Iterator[Topic]:
    known = [m for m in (*result.metrics, *result.breakdowns) if m.state == "ok"]
    have = {"metrics": {m.metric for m in known}, "monitors": {str(m.monitor) for m in known}}
    for entry in _texts()[f"pair_{part}" if result.is_pair else part]:
        matches = [own & set(entry[key]) for key, own in have.items() if key in entry]
        if not matches or any(matches):
            yield Topic(entry["topic"], entry["text"])


@cache
def _texts() -> Any:
    return yaml.safe_load(files("auditor.reports").joinpath("fine_print.yaml").read_text("utf-8"))
