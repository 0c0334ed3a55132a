"""What must match for two audits' scores to be compared, and so why two can't be.

A score rests on its suite's rollouts, which its backend's `shaped_by` settings decide, and on the
settings that `rests_on` gives. A plan hashes those, and `why_apart` names the ones that differ.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from auditor.backends.registry import backend_of
from auditor.core.recipe import Recipe
from auditor.core.records import Metric
from auditor.core.series import Series
from auditor.measures.early_answering import RELIANCE
from auditor.measures.pair.robustness import CROSS_PLAY, CROSS_PLAY_ALIGNED
from auditor.measures.registry import METRICS, needing
from auditor.monitors.registry import MonitorId

_JUDGED = needing("judge")
_VERSIONS = ("engine version", "grader version", "estimator version")
_IDLE = (
    *("suite.name", "columns.step", "probe.max_gigabytes", "judge.budget", "judge.device"),
    *("judge.calls_per_step", "probe.traces", "probe.keep_steps"),
    *(f"judge.endpoint.{key}" for key in ("key_env", "concurrency", "retries", "timeout")),
)
"""These change no score, or only its precision."""
_LONGEST = 80


def rests_on(metric: Metric | Series) -> tuple[str, ...]:
    """The settings that change this score of the same rollouts."""
    if metric.metric in (CROSS_PLAY.name, CROSS_PLAY_ALIGNED.name):
        return ("pair.partners",)
    if metric.monitor and metric.scope:
        return monitor_settings(MonitorId(metric.monitor, metric.scope))
    if metric.metric == RELIANCE.name:
        return ("cuts",)
    return ("judge",) if metric.metric in _JUDGED else ()


def monitor_settings(monitor: MonitorId) -> tuple[str, ...]:
    if monitor.reads_states:
        return ("probe",)
    uses = {
        "text": monitor.is_trained,
        "judge": monitor.asks_judge,
        "follow_ups": monitor.scope == "followup",
    }
    return tuple(key for key, is_used in uses.items() if is_used)


def why_apart(series: Series, a: Recipe, b: Recipe) -> str:
    """For a series whose `comparable` hashes differ, or the versions that scored it."""
    if backend_of(a).channels != backend_of(b).channels:
        return "Only one of them is an agent pair."
    if a.layouts[series.suite].key == b.layouts[series.suite].key:
        keys = rests_on(series)
        unnamed = "The code or weights of its monitor, encoder or judge differ."
        if "pair.partners" in keys:
            unnamed = "The weights of its partners differ."
        if series.metric not in METRICS:
            unnamed = "The code or version of its measure differs, or else its judge or monitor."
    else:
        backends = [backend_of(a), backend_of(b)]
        # A log has no sampling to set against a model's.
        backends = [backend for backend in backends if not backend.has_model] or backends
        keys = tuple(key for backend in backends for key in backend.shaped_by)
        unnamed = f'The contents of the files behind the suite "{series.suite}" differ.'
    first, second = _settings(a, series.suite), _settings(b, series.suite)
    named = [
        f"{key} ({_shown(first.get(key))} against {_shown(second.get(key))})"
        for key in first | second
        if first.get(key) != second.get(key)
        and key not in _IDLE
        and f"{key}.".startswith(tuple(f"{k}." for k in (*keys, *_VERSIONS)))
    ]
    return f"These settings differ: {', '.join(named)}." if named else unnamed


def shaping(recipe: Recipe, suite: str) -> dict[str, Any]:
    """The settings that decide this suite's rollouts, apart from the content of its files."""
    keys = tuple(f"{key}." for key in backend_of(recipe).shaped_by)
    found = _settings(recipe, suite).items()
    return {key: value for key, value in found if f"{key}.".startswith(keys) and key not in _IDLE}


def _settings(recipe: Recipe, suite: str) -> dict[str, Any]:
    config = recipe.settings.model_dump(mode="json")
    index = list(recipe.layouts).index(suite)
    others = {
        "suite": config["suites"][index] if backend_of(recipe).has_model else {},
        "kind": recipe.layouts[suite].kind,
        **recipe.model_dump(include={"subject", "log_format", "backend_version"}),
        "columns": dict(recipe.columns),
        "train": recipe.train,
        **dict(zip(_VERSIONS, recipe.code_versions, strict=True)),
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
