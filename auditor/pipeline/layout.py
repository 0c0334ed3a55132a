"""What an audit does with one suite. It is stored in the recipe, which later stages read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from auditor.config import AuditConfig
from auditor.measures.properties import LABELLED
from auditor.measures.registry import selected
from auditor.monitors import MonitorId, with_controls
from auditor.records import LatentKind, SuiteKind


@dataclass(frozen=True)
class Layout:
    name: str
    kind: SuiteKind
    items: int
    key: str
    """A hash of how its rollouts are made, apart from the checkpoint."""
    description: str
    monitors: tuple[MonitorId, ...]
    """Controls and raters included."""
    unable: Mapping[str, str] = field(default_factory=dict)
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


LAYOUTS = TypeAdapter(list[Layout])


def readers(
    kind: SuiteKind, named: Sequence[MonitorId], config: AuditConfig, has_hints: bool = False
) -> tuple[MonitorId, ...]:
    """Everything that reads a suite's rollouts, given the monitors that the user named."""
    found = list(named) if kind == "unlabelled" else []
    if kind in LABELLED:
        found = with_controls(named, intervention=kind == "intervention")
    for measure in selected(config.measures).values():
        if kind in measure.kinds:
            found += measure.readers(named if kind in LABELLED else (), has_hints)
    return tuple(dict.fromkeys(found))
