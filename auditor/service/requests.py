"""What is to be done with each checkpoint, checked now and in a form that any worker can follow."""

from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from auditor.checkpoints.allowed import Allowed
from auditor.core.config import AuditConfig
from auditor.pipeline.paths import with_absolute_paths
from auditor.pipeline.planner import contents


@dataclass(frozen=True)
class Request:
    config: AuditConfig
    suites: dict[str, str]
    """Each suite's identity, so that an edited task file makes a different request."""
    allowed: Allowed | None = None
    """For a request over HTTP: the limits on what the checkpoint may name in turn."""

    @classmethod
    def of(cls, config: AuditConfig, allowed: Allowed | None = None) -> "Request":
        config = with_absolute_paths(config)
        suites, _ = contents(config)
        return cls(config, {suite.name: suite.identity for suite in suites}, allowed)

    @classmethod
    def load(cls, stored: object) -> "Request":
        return _REQUEST.validate_python(stored)

    def dump(self) -> dict[str, Any]:
        return dict(_REQUEST.dump_python(self, mode="json"))

    def admit(self, source: str) -> None:
        if self.allowed:
            self.allowed.check(source)


_REQUEST = TypeAdapter(Request)
