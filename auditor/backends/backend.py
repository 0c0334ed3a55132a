"""What every backend declares. The pipeline asks these questions, and never which backend it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from auditor.backends.terms import Terms
from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.layouts import step_of
from auditor.core import buckets
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.notes import Note
from auditor.core.recipe import Layout, Recipe
from auditor.core.records import SuiteKind
from auditor.core.usage import Meter, unmetered
from auditor.measures.properties import LABELLED
from auditor.measures.registry import selected
from auditor.monitors.registry import MonitorId, with_controls
from auditor.store import Store
from auditor.store.jobs import Job

ENGINE_VERSION = 5
"""Raised when a change to the engine or a subject would change a rollout or its states."""
MAX_STEP = 10**15


class Backend(ABC):
    """The class says what can be done. An instance is one checkpoint, or one step of a log."""

    shaped_by: ClassVar[tuple[str, ...]]
    """The settings in its suites' keys. Scores are comparable only where these match."""
    has_model: ClassVar[bool] = True
    """A run's step has one model, and any number of logs."""
    has_reasoning: ClassVar[bool] = True
    """Its rollouts have chains, whose phrases can be compared and whose scores go on a card."""
    reads_weights: ClassVar[bool] = False
    """Its source is a folder, URL or Hub id, so it can be hashed, pinned and watched."""
    shares_bases: ClassVar[bool] = False
    """It can use the base model that a worker keeps loaded. For any other, that is freed."""
    may_not_reply: ClassVar[bool] = False
    channels: ClassVar[tuple[str, ...]] = ("written", "latent")
    """Those that what it audits can have."""
    terms: ClassVar[Terms] = Terms()
    sampled: ClassVar[str | None] = None
    """How it samples, for reports. `{name}` and `{settings}` are filled in."""

    def __init__(
        self,
        source: str,
        config: AuditConfig,
        cache: Cache,
        run: str | None = None,
        step: int | None = None,
        allowed: Allowed | None = None,
    ) -> None:
        self.config, self.cache, self.allowed = config, cache, allowed
        self.source = self.find(source)
        self.run, self.step = filing(self.source, run, step)
        self.meter: Meter = unmetered
        self.suites: Mapping[str, Layout] = {}
        self.loaded: Sequence[Any] = ()
        """The suites' items, while planning. After that each job carries its own."""

    @classmethod
    def contents(cls, config: AuditConfig) -> tuple[Sequence[Any], list[Layout]]:
        """The suites that it is to be given, after every check that needs no weights."""
        return (), []

    @classmethod
    def needs_device(cls, config: AuditConfig) -> bool:
        return cls.reads_weights

    @classmethod
    def command(cls, recipe: Recipe) -> list[str]:
        """The words after `auditor` that repeat an audit."""
        return ["run", recipe.source]

    @classmethod
    def settings(cls, recipe: Recipe) -> dict[str, Any]:
        """The config to give that command."""
        return dict(recipe.config)

    @classmethod
    def must_say(cls, recipe: Recipe) -> list[str]:
        """The settings that command needs even at their defaults, or it would choose others."""
        return []

    def find(self, source: str) -> str:
        """Fetches and checks any files, and gives the source as it is to be stored."""
        return source

    def settle(self, loaded: Sequence[Any], layouts: Sequence[Layout]) -> None:
        """Takes what `contents` gave, and fixes whatever the config leaves to this machine."""
        self.loaded, self.suites = loaded, {layout.name: layout for layout in layouts}

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the thing under audit does."""

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Any]:
        """The fields of the recipe that identify this audit's rollouts, as JSON."""

    def record(self, config: dict[str, Any]) -> dict[str, Any]:
        """Its other fields of the recipe, with `config` as it is to be stored."""
        return {"config": config}

    @abstractmethod
    def jobs(self, store: Store) -> list[Job]:
        """Makes the last checks, and gives the jobs that produce the rollouts and branches."""

    @property
    def needs_encoder(self) -> bool:
        return any(m.is_trained for suite in self.suites.values() for m in MonitorId.of(suite))

    @property
    def caveats(self) -> list[Note]:
        return []

    @property
    def holds_server(self) -> bool:
        """Whether it has something to `release`."""
        return False

    def release(self) -> None:  # noqa: B027 (most hold none)
        """Stops a server that it launched, or unloads its adapter. Any thread may call this."""

    def unload(self) -> None:
        """Gives back the memory of whatever a job loaded."""
        self.release()


def name_of(config: AuditConfig) -> str:
    """Of the backend that a config asks for."""
    model, latent = config.model, config.latent.kind
    if server := model.server:
        if model.backend or model.endpoint or latent or config.pair.agents:
            raise InputError(
                "model.server goes with none of model.endpoint, model.backend, latent.kind and "
                "pair.agents."
            )
        return "server" if server.weights == "loaded" else f"server-{server.weights}"
    if model.backend and (latent or config.pair.agents):
        raise InputError("model.backend goes with neither latent.kind nor pair.agents.")
    if config.pair.agents and (latent or model.endpoint):
        raise InputError("pair.agents goes with neither latent.kind nor model.endpoint.")
    if latent and model.endpoint:
        raise InputError("A server takes no vectors, so latent.kind needs the weights themselves.")
    if model.backend:
        return model.backend.rpartition(":")[2]
    if config.pair.agents:
        return "pair"
    return "served" if model.endpoint else latent or "written"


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


def filing(source: str, run: str | None, step: int | None) -> tuple[str, int]:
    """Unless they are given, `runs/sft/checkpoint-500` is step 500 of the run `sft`."""
    if run is None or step is None:
        path = Path("/", source.partition("://")[2]) if buckets.is_url(source) else Path(source)
        usual = step_of(path) if path.is_absolute() else (Path(source.partition("@")[0]).name, 0)
        usual_run, usual_step = usual or (path.name, 0)
        run, step = usual_run if run is None else run, usual_step if step is None else step
    check_place(run, step)
    return run, step


def check_place(run: str, step: int = 0) -> None:
    check_name("run", run)
    if not 0 <= step <= MAX_STEP:
        raise InputError(f"The step must be from 0 to {MAX_STEP:,}.")


def check_name(kind: str, name: str) -> None:
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError(f"A {kind}'s name must be one line of 1 to 200 characters.")


def queue_for(device: str) -> str:
    return device.partition(":")[0]
