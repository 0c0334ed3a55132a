"""What a gate requires, as a policy file says it."""

from collections.abc import Collection
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from auditor.analysis.flaws import KINDS, FlawName
from auditor.analysis.labels import CHANNELS, RANDOM
from auditor.analysis.verdicts import ChannelName, Question
from auditor.core.config import Section, Text
from auditor.core.errors import InputError
from auditor.core.key_files import read_keys, suggest
from auditor.measures.registry import METRICS, spec_of
from auditor.monitors.registry import (
    BUILT_IN,
    MESSAGE_TRANSLATORS,
    TRANSLATORS,
    MonitorId,
    label,
)

_KEYS = {
    "metric": ("at_least", "at_most", "dims", "monitor", "meet"),
    "verdict": ("channel", "allow_unknown"),
    "no_flaw": ("allow_unknown",),
    "beats_controls": ("monitor", "meet"),
    "no_alerts": ("allow_unknown",),
    "not_truncated": ("allow_unknown",),
}
"""What each kind of requirement takes, besides `suite` and `when`."""
_VERDICTS = {"used": "is used", "predicts": "predicts the behavior", "readable": "is readable"}
_CHECKS = {
    "has_reasoning": "the model has reasoning",
    "no_alerts": "no alert covers it",
    "not_truncated": "truncation doesn't decide the result",
}
_Names = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


class _Filled(Section):
    @model_validator(mode="before")
    @classmethod
    def _no_blanks(cls, given: object) -> object:
        """A key left blank would otherwise drop a bound without a word."""
        for key, value in given.items() if isinstance(given, dict) else ():
            if value is None and key in cls.model_fields:
                raise ValueError(f"{key} has no value")
        return given


class Requirement(_Filled):
    metric: Text | None = None
    verdict: Question | None = None
    no_flaw: FlawName | None = None
    check: Literal["beats_controls", "has_reasoning", "no_alerts", "not_truncated"] | None = None
    suite: Text | None = None
    when: ChannelName | None = None
    at_least: float | None = None
    at_most: float | None = None
    dims: dict[str, str | int | float] = Field(default_factory=dict)
    monitor: _Names | None = None
    meet: Literal["any", "every"] = "every"
    channel: ChannelName | None = None
    allow_unknown: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> "Requirement":
        kinds = self.model_fields_set & {"metric", "verdict", "no_flaw", "check"}
        if len(kinds) != 1:
            raise ValueError("It needs exactly one of metric, verdict, no_flaw and check")
        kind = self.check or min(kinds)
        if extra := self.model_fields_set - kinds - {"suite", "when", *_KEYS.get(kind, ())}:
            raise ValueError(f"{min(extra)} doesn't go with {kind}")
        if self.verdict and not self.channel:
            raise ValueError("A verdict needs a channel: written, latent or message")
        if self.metric and self.at_least is None and self.at_most is None:
            raise ValueError("A metric needs at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most")
        return self

    @property
    def text(self) -> str:
        """As a sentence, without its stop."""
        whose = (" or " if self.meet == "any" else " and ").join(self.monitor or ())
        whose = whose or f"{'some' if self.meet == 'any' else 'every'} monitor"
        if self.metric:
            bounds = {"at least": self.at_least, "at most": self.at_most}
            limits = " and ".join(f"{k} {v:g}" for k, v in bounds.items() if v is not None)
            dims = ", ".join(f"{key} {value}" for key, value in self.dims.items())
            owner = "" if spec_of(self.metric).of == "suite" else f" of {whose}"
            return f"{self.metric}{dims and f' ({dims})'}{owner} is {limits}"
        if self.no_flaw:
            return f"free of {KINDS[self.no_flaw].title.lower()}"
        if self.verdict and self.channel:
            claim = _VERDICTS[self.verdict]
            if self.channel == "message":
                claim = claim.replace("the behavior", "what the sender saw")
            return f"{CHANNELS[self.channel].lower()} {claim}"
        if self.check == "beats_controls":
            return f"controls are beaten by {whose}"
        return _CHECKS[str(self.check)]


class Policy(_Filled):
    require: tuple[Requirement, ...] = Field(min_length=1, max_length=200)
    suites: _Names | None = None


def default_text() -> str:
    return files("auditor.analysis").joinpath("default_policy.yaml").read_text(encoding="utf-8")


def load_policy(path: Path | None = None) -> Policy:
    if path is None:
        return Policy.model_validate(yaml.safe_load(default_text()))
    values = read_keys(path, "policy", "require: [{check: no_alerts}]")
    if values.keys() <= Policy.model_fields.keys() and not values.get("require"):
        raise InputError(f"{path} requires nothing. Start from `auditor gate --print-policy`.")
    try:
        return Policy.model_validate(values)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{path}{_explained(dict(problems[0]))}") from None


def check_names(
    policy: Policy,
    suites: Collection[str],
    monitors: Collection[MonitorId],
    declared: Collection[str] = (),
) -> None:
    """Refuses a name that is neither built in nor among the run's `suites`, `monitors` and
    `declared` metrics."""
    readers = [MonitorId(name, scope) for name, spec in BUILT_IN.items() for scope in spec.scopes]
    readers += [*monitors, *(MonitorId(name, "thoughts") for name in TRANSLATORS)]
    readers += [MonitorId(name, "message") for name in (*MESSAGE_TRANSLATORS, RANDOM)]
    spellings = {spelling for reader in readers for spelling in names_of(reader)}

    def check(where: str, kind: str, name: str | None, known: Collection[str]) -> None:
        if name is not None and known and name not in known:
            raise InputError(f'{where}: unknown {kind} "{name}". {suggest(name, sorted(known))}')

    for suite in policy.suites or ():
        check("The policy's suites", "suite", suite, suites)
    for number, wanted in enumerate(policy.require, start=1):
        where = f"The policy's requirement {number}"
        check(where, "metric", wanted.metric, [*METRICS, *declared])
        check(where, "suite", wanted.suite, policy.suites or suites)
        for monitor in wanted.monitor or ():
            check(where, "monitor", monitor, spellings)
        if wanted.metric and wanted.monitor and spec_of(wanted.metric).of == "suite":
            raise InputError(f'{where}: "{wanted.metric}" is not a monitor\'s metric.')


def names_of(monitor: MonitorId) -> tuple[str, str]:
    """Short and in full. A bare name is its default scope, so `text` never means `text:answer`."""
    is_bare = monitor.name in TRANSLATORS or monitor.is_imported
    short = monitor.name if is_bare else label(monitor.name, monitor.scope)
    return short, f"{monitor.name}:{monitor.scope}"


def _explained(problem: dict[str, Any]) -> str:
    where, keys, section = "", problem["loc"], Policy.model_fields
    if len(keys) > 1 and keys[0] == "require":
        where, keys, section = f", requirement {keys[1] + 1}", keys[2:], Requirement.model_fields
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f'{where}: unknown key "{keys[0]}". {suggest(keys[0], section)}'
    if problem["type"] == "model_type":
        return f"{where}: it should hold keys and values, such as `{{check: no_alerts}}`."
    message = problem["msg"].replace("Tuple", "It").replace("valid tuple", "list")
    bad = f'bad value for "{keys[0]}". ' if keys else ""
    return f"{where}: {bad}{message.removeprefix('Value error, ')}."
