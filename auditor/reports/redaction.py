"""Takes out what a published report must not have: task text, local folders and addresses."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import PurePath
from typing import Any, TypeVar

from auditor.analysis.history import History
from auditor.analysis.result import Result
from auditor.config import AuditConfig

T = TypeVar("T")
WITHHELD = "(withheld)"

_PRIVATE = {
    "prompt": ("system", "prefill", "template_args", "answer_cue", "stop"),
    "judge": ("prompts",),
    "log": ("tensorboard", "wandb"),
    None: ("follow_ups",),
}
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s\"']*[^\s\"'.,;)]")
_FOLDER = re.compile(r"(?<![^\s\"'(=])~?(?:/[^\s/\"']+)+/")
# Two caveats about an imported file quote from it. Each runs to the next caveat's first words.
_QUOTE = re.compile(
    r"(Its values include: |\(first, sample ).*?\."
    r"(?= (?:Leaves out|Rests mostly|Every rollout|[\d,]+ (?:prompts are also|ids share)) |\Z)",
    re.DOTALL,
)
_ERROR = re.compile(
    r"(\A(?:Audit \d+ failed|It has no audit)\."
    # What follows these, in the reason why a pair's test has no value, may quote an episode.
    r"|(?:send|receive)\(\) failed\.|messages that aren't finite\.|failed in a new process\.).*",
    re.DOTALL,
)


def withhold(result: Result, history: History, rest: T) -> tuple[Result, History, T]:
    """A path keeps its last part. Errors go whole, as one may quote a task or a server."""
    sources = [place.source for place in history.baselines.values()]
    sources += [alert.last_good.source for alert in history.alerts if alert.last_good]
    # A path with spaces can't be told from the words around it, unless it is known.
    paths = {text for text in (*sources, *_texts(result.recipe)) if re.match(r"/.+/", text)}
    known = sorted(paths, key=len, reverse=True)

    def public(text: str) -> str:
        for path in known if "/" in text else ():
            text = text.replace(path, PurePath(path).name)
        text = _QUOTE.sub(lambda found: f"{found[1].strip('(').capitalize()}{WITHHELD}.", text)
        return _FOLDER.sub("", _URL.sub(WITHHELD, _ERROR.sub(r"\1", text)))

    def bare(metrics: Any) -> Any:
        return tuple(replace(metric, per_item={}) for metric in metrics)

    recipe = {**result.recipe, "config": _config(result.planned.config)}
    result = replace(
        result, recipe=recipe, metrics=bare(result.metrics), breakdowns=bare(result.breakdowns)
    )
    alerts = [alert if alert.metric else replace(alert, message="") for alert in history.alerts]
    # Why a run is stalled is about the service's machines, and may name them.
    coverage = [replace(c, reason="") if c.state == "stalled" else c for c in history.coverage]
    return map_text((result, replace(history, alerts=alerts, coverage=coverage), rest), public)


def map_text(value: T, change: Callable[[str], str]) -> T:
    """A copy of nested records, with each string changed. Keys are left alone."""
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
        if section.get("endpoint"):
            section["endpoint"] = WITHHELD
    return found
