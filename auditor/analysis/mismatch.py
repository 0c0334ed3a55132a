"""Names the settings that keep two audits' scores from being compared."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from auditor.config import AuditConfig
from auditor.monitors import MonitorId
from auditor.series import Series
from auditor.store.audits import Audit

_SAMPLING = (
    *("seed", "samples", "max_tokens", "temperature", "top_p", "prompt", "suite"),
    *("model.dtype", "model.endpoint.extra_body"),
)
_VERSIONS = ("engine version", "grader version", "estimator version")
_IMPORTING = ("kind", "behavior", "prompt.tags", "columns", "train")
_PLAYING = ("seed", "suite", "pair.shuffles", "pair.train")
_IDLE = (
    *("suite.name", "columns.step", "probe.max_gigabytes", "judge.budget", "judge.device"),
    *(f"judge.endpoint.{key}" for key in ("key_env", "concurrency", "retries", "timeout")),
)
"""These change no score."""
_LONGEST = 80


def why_apart(series: Series, a: Audit, b: Audit) -> str:
    """For a series whose `comparable` hashes differ, or the versions that scored it."""
    first, second = (_settings(audit.planned, series.suite) for audit in (a, b))
    subjects = {first["subject"], second["subject"]}
    keys: tuple[str, ...]
    if len(subjects) > 1 and "pair" in subjects:
        return "Only one of them is an agent pair."
    if first["key"] == second["key"] and "pair" in subjects:
        keys, unnamed = ("pair.partners",), "The weights of its partners differ."
    elif first["key"] == second["key"]:
        keys = _of_reader(series)
        unnamed = "The code or weights of its monitor, encoder or judge differ."
    else:
        keys = _IMPORTING if "imported" in subjects else _SAMPLING
        keys = _PLAYING if "pair" in subjects else keys
        keys += ("latent",) * bool(subjects & {"soft", "recurrent"})
        keys += ("subject",) * bool(subjects & {"imported", "served"})
        unnamed = f'The contents of the files behind the suite "{series.suite}" differ.'
    named = [
        f"{key} ({_shown(first.get(key))} against {_shown(second.get(key))})"
        for key in first | second
        if first.get(key) != second.get(key)
        and key not in _IDLE
        and f"{key}.".startswith(tuple(f"{k}." for k in (*keys, *_VERSIONS)))
    ]
    return f"These settings differ: {', '.join(named)}." if named else unnamed


def _of_reader(series: Series) -> tuple[str, ...]:
    if not (series.monitor and series.scope):
        return ("cuts",) if series.metric == "reliance" else ("judge",)
    monitor = MonitorId(series.monitor, series.scope)
    if monitor.reads_states:
        return ("probe",)
    uses = {
        "text": monitor.is_trained,
        "judge": monitor.asks_judge,
        "follow_ups": monitor.scope == "followup",
    }
    return tuple(key for key, is_used in uses.items() if is_used)


def _settings(recipe: Mapping[str, Any], suite: str) -> dict[str, Any]:
    # Validated, so that a key added since the audit has its default and isn't named.
    config = AuditConfig.model_validate(recipe["config"]).model_dump(mode="json")
    index = [layout["name"] for layout in recipe["suites"]].index(suite)
    others = {
        "suite": {} if recipe["subject"] == "imported" else config["suites"][index],
        **{key: recipe["suites"][index][key] for key in ("key", "kind")},
        **{key: recipe.get(key) for key in ("subject", "columns", "train")},
        **{f"{key} version": recipe.get(key) for key in ("engine", "grader")},
        "estimator version": recipe.get("versions", {}).get("estimators"),
    }
    return dict(_flat(config | others))


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _shown(value: object) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
