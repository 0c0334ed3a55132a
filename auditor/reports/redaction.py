"""Takes out what a published report must not have: task text, local folders and addresses."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import PurePath
from typing import Any, TypeVar

from auditor.analysis.history import History
from auditor.analysis.result import Result
from auditor.core.config import AuditConfig
from auditor.core.notes import WITHHELD, Note
from auditor.core.records import Metric

T = TypeVar("T")

_PRIVATE = {
    "prompt": ("system", "prefill", "template_args", "answer_cue", "stop"),
    "judge": ("prompts",),
    "log": ("tensorboard", "wandb"),
    None: ("follow_ups",),
}
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s\"']*[^\s\"'.,;)]")
_FOLDER = re.compile(r"(?<![^\s\"'`(\[=:])~?(?:/[^\s/\"']+)+/")
# Control codes, and marks that would reorder the words around them.
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def withhold(
    result: Result, history: History, rest: T, notes: Collection[Note]
) -> tuple[Result, History, T]:
    """`notes` are the run's. Alerts, curves and findings hold copies of them, as plain text."""
    quoting = sorted((n for n in notes if not n.is_public), key=lambda note: -len(note.full))
    published = {note.full.strip(): str(note).strip() for note in quoting}
    sources = [place.source for place in history.baselines.values()]
    sources += [alert.last_good.source for alert in history.alerts if alert.last_good]
    # A path keeps its last part. One with spaces can't be told from the words around it,
    # unless it is known.
    paths = {text for text in _texts(result.recipe) if re.match(r"/.+/", text)}
    # A Hub id has one slash before any revision, so a source with more is a path.
    sources.append(result.planned.source)
    paths |= {source for source in sources if re.match(r"[^:@]*/[^:@]*/", source)}
    known = sorted(paths, key=len, reverse=True)

    @cache
    def public(text: str) -> str:
        for whole, shown in published.items():
            text = text.replace(whole, shown)
        for path in known if "/" in text else ():
            text = text.replace(path, PurePath(path).name)
        return placeless(text)

    def bare(metrics: Iterable[Metric]) -> tuple[Metric, ...]:
        return tuple(
            replace(m, notes=tuple(Note(n.kind, str(n)) for n in m.caveats), per_item={})
            for m in metrics
        )

    recipe = {**result.recipe, "config": _config(result.planned.config)}
    result = replace(
        result, recipe=recipe, metrics=bare(result.metrics), breakdowns=bare(result.breakdowns)
    )
    alerts = [alert if alert.metric else replace(alert, message="") for alert in history.alerts]
    # Why a run is stalled is about the service's machines, and may name them.
    coverage = [replace(c, reason="") if c.state == "stalled" else c for c in history.coverage]
    return map_text((result, replace(history, alerts=alerts, coverage=coverage), rest), public)


def placeless(text: str) -> str:
    """Without addresses, and with each path cut to its last part."""
    return _FOLDER.sub("", _URL.sub(WITHHELD, text))


def visible(value: T) -> T:
    """With each character that wouldn't show written as its escape."""
    return map_text(value, lambda text: _UNSEEN.sub(lambda c: ascii(c[0])[1:-1], text))


def map_text(value: T, change: Callable[[str], str]) -> T:
    """A copy of nested records, with each string changed. Keys are left alone."""
    if value is None or isinstance(value, int | float):  # Most of a long run's history.
        return value
    found: Any = value
    if isinstance(value, str):
        found = change(value)
    elif isinstance(value, Mapping):
        found = {key: map_text(own, change) for key, own in value.items()}
    elif isinstance(value, list | tuple):
        found = type(value)(map_text(own, change) for own in value)
    elif is_dataclass(value) and not isinstance(value, type):
        found = type(value)(*(map_text(getattr(value, f.name), change) for f in fields(value)))
    return found  # type: ignore[no-any-return]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for own in value.values() if isinstance(value, dict) else value:
            yield from _texts(own)


def _config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that was left at its default is ours, and stays."""
    latent = {"latent": config["latent"]} if "latent" in config else {}
    usual = AuditConfig.model_validate(latent).model_dump(mode="json")
    found = {key: dict(own) if isinstance(own, dict) else own for key, own in config.items()}
    for name, keys in _PRIVATE.items():
        section, defaults = (found.get(name, {}), usual[name]) if name else (found, usual)
        section |= {k: WITHHELD for k in keys if section.get(k, defaults[k]) != defaults[k]}
    for section in (found.get("model", {}), found.get("judge", {})):
        section |= {key: WITHHELD for key in ("endpoint", "server") if section.get(key)}
    return found
