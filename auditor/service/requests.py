"""What is to be done with each checkpoint, checked now and in a form that any worker can follow."""

import logging
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from auditor.checkpoints import Allowed
from auditor.config import AuditConfig
from auditor.pipeline.contents import contents
from auditor.pipeline.pair_plan import pair_contents
from auditor.pipeline.paths import with_absolute_paths

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    config: AuditConfig
    suites: dict[str, str]
    """Each suite's identity, so that an edited task file makes a different request."""
    items: tuple[int, ...]
    allowed: Allowed | None = None
    """For a request over HTTP: the limits on what the checkpoint may name in turn."""

    @classmethod
    def of(cls, config: AuditConfig, allowed: Allowed | None = None) -> "Request":
        config = with_absolute_paths(config)
        suites, layouts = pair_contents(config) if config.pair.agents else contents(config)
        sizes = tuple(layout.items for layout in layouts)
        return cls(config, {suite.name: suite.identity for suite in suites}, sizes, allowed)

    @classmethod
    def load(cls, stored: object) -> "Request":
        return _REQUEST.validate_python(stored)

    def dump(self) -> dict[str, Any]:
        return dict(_REQUEST.dump_python(self, mode="json"))

    def admit(self, source: str) -> None:
        if self.allowed:
            self.allowed.check(source)

    def warn_if_too_small(self) -> None:
        if (fewest := min(self.items)) < (needed := self.config.alerts.min_items):
            log.warning("No drop can raise an alert: that needs %d items, not %d.", needed, fewest)


_REQUEST = TypeAdapter(Request)
