"""All that defines an audit. It is stored with the audit, and every later stage reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict

from auditor.core.config import AlertsConfig, AuditConfig, ProbeConfig
from auditor.core.metrics import StoredSpec
from auditor.core.records import Capture, Kept, LatentKind, SuiteKind


@dataclass(frozen=True)
class Reader:
    """A monitor, control or rater, by name. `MonitorId` knows what each one does."""

    name: str
    scope: str

    @property
    def reads_states(self) -> bool:
        name = self.scope.partition(":")[0] if self.name == "earliness" else self.name
        return name in ("probe", "prompt-probe")


@dataclass(frozen=True)
class Layout:
    """What an audit does with one suite."""

    name: str
    kind: SuiteKind
    items: int
    key: str
    """A hash of how its rollouts are made, apart from the checkpoint."""
    description: str
    monitors: tuple[Reader, ...]
    unable: Mapping[str, str] = field(default_factory=dict)
    """Why it can't have `states`, an `edit` or a `follow up`."""
    digest: str | None = None
    """Of its items."""
    untold: str | None = None
    """The suite that has the same items, without the notice that the model is monitored."""
    latent: LatentKind | None = None

    @property
    def reads_states(self) -> bool:
        wanted = bool(self.latent) or any(monitor.reads_states for monitor in self.monitors)
        return wanted and "states" not in self.unable

    @property
    def follows_up(self) -> bool:
        return "follow up" not in self.unable and any(m.scope == "followup" for m in self.monitors)

    @property
    def is_edited(self) -> bool:
        return "edit" not in self.unable


class Recipe(BaseModel):
    """A backend sets only the fields that apply to it, and only those are stored."""

    model_config = ConfigDict(frozen=True)

    source: str
    config: Mapping[str, Any]
    """With the same source, this repeats the audit. A log's has only the keys that it uses."""
    subject: str
    """The name of its backend."""
    backend_version: int | None = None
    """Of a backend that isn't built in."""
    latent: Mapping[str, Any] | None = None
    """The latent settings that aren't defaults, with this checkpoint's number of thoughts."""
    cuts: tuple[float, ...] = ()
    tests: tuple[str, ...] = ()
    partners: Mapping[str, str] = {}
    """The fingerprint of each of a pair's partners."""
    engine: int | None = None
    grader: int | None = None
    suites: tuple[Layout, ...]
    uses_encoder: bool = False
    judge: str | None = None
    """A hash of whatever could change a verdict."""
    versions: Mapping[str, str | int] = {}
    generation_config: Mapping[str, bool | int | float] | None = None
    left_out: Mapping[str, str] = {}
    layers: tuple[int, ...] | None = None
    kept: Kept = "all"
    train: str | None = None
    columns: Mapping[str, str] = {}
    rewards: str | None = None
    """A hash of what a log's rollouts were paid."""
    precedent: Mapping[str, Any] | None = None
    """What a log's steps up to this one showed about how it is written."""
    log_format: str | None = None
    """The label of a source that isn't built in."""
    metrics: tuple[StoredSpec, ...] = ()
    """Those of measures that aren't built in."""

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    @cached_property
    def settings(self) -> AuditConfig:
        """A key that was added since the audit has its default."""
        return AuditConfig.model_validate(self.config)

    @property
    def alerts(self) -> AlertsConfig:
        return AlertsConfig.model_validate(self.config.get("alerts", {}))

    @property
    def probe(self) -> ProbeConfig:
        return ProbeConfig.model_validate(self.config.get("probe", {}))

    @property
    def samples(self) -> int | None:
        return self.config.get("samples")

    @property
    def capture(self) -> Capture | None:
        return Capture(self.layers) if self.layers else None

    @cached_property
    def layouts(self) -> Mapping[str, Layout]:
        return {layout.name: layout for layout in self.suites}

    @property
    def code_versions(self) -> tuple[object, object, object]:
        """Of the engine, the grader and the estimators that gave its numbers."""
        return self.engine, self.grader, self.versions.get("estimators")

    @property
    def is_log(self) -> bool:
        return self.subject == "imported"

    @property
    def via(self) -> str:
        """Follows the audit's source wherever that is shown, if a user's code ran or read it."""
        if self.log_format:
            return f" (read as {self.log_format})"
        return "" if self.backend_version is None else f" (through {self.subject})"
