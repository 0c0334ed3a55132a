"""What is to be done with each step, checked now and in a form that any worker can follow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from auditor.backends.backend import check_name
from auditor.backends.imported import Imports
from auditor.checkpoints.allowed import Allowed
from auditor.core.config import AuditConfig
from auditor.pipeline import allowances
from auditor.pipeline.paths import with_absolute_paths
from auditor.pipeline.planner import contents


@dataclass(frozen=True)
class LogRequest:
    """What `score` would be given."""

    config: dict[str, Any]
    """Only the keys that were set, since a log decides its own monitors unless some are named."""
    train: str | None = None
    suite: str | None = None

    def imports(self) -> Imports:
        train = None if self.train is None else Path(self.train)
        return Imports(AuditConfig.model_validate(self.config), train)


@dataclass(frozen=True)
class Request:
    """With `suites` it is for checkpoints, and with `log` for rollout logs.

    A watch has both until its folder has a checkpoint.
    """

    config: AuditConfig
    suites: dict[str, str]
    """Each suite's identity, so that an edited task file makes a different request."""
    allowed: Allowed | None = None
    """For a request over HTTP: the limits on what the checkpoint may name in turn."""
    log: LogRequest | None = None

    @classmethod
    def of(cls, config: AuditConfig, allowed: Allowed | None = None) -> "Request":
        config = with_absolute_paths(config)
        suites, _ = contents(config)
        return cls(config, {suite.name: suite.identity for suite in suites}, allowed)

    @classmethod
    def of_log(
        cls,
        config: AuditConfig,
        train: Path | None = None,
        suite: str | None = None,
        allowed: Allowed | None = None,
    ) -> "Request":
        if suite is not None:
            check_name("suite", suite)
        config = allowances.for_watch(config)
        absolute = with_absolute_paths(config)
        given = _only(config.model_dump(exclude_unset=True), absolute.model_dump(mode="json"))
        log = LogRequest(given, str(train.resolve()) if train else None, suite)
        return cls(absolute, {}, allowed, log)

    @classmethod
    def load(cls, stored: object) -> "Request":
        return _REQUEST.validate_python(stored)

    def dump(self) -> dict[str, Any]:
        unused = None if self.log else {"log"}
        return dict(_REQUEST.dump_python(self, mode="json", exclude=unused))

    @property
    def for_checkpoints(self) -> "Request":
        return replace(self, log=None)

    @property
    def for_logs(self) -> "Request":
        return replace(self, suites={})

    def admit(self, source: str) -> None:
        if self.allowed:
            self.allowed.check(source)


_REQUEST = TypeAdapter(Request)


def _only(keys: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _only(inner, values[key]) if isinstance(inner, dict) else values[key]
        for key, inner in keys.items()
        if key in values
    }
