"""All that an audit needs, settled and checked before anything is stored."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from auditor.cache import Cache
from auditor.checkpoints import Snapshot, find_encoder
from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.measures import ESTIMATOR_VERSION
from auditor.monitors import MonitorId, Resources
from auditor.monitors.embeddings import Embedder
from auditor.records import Capture, Metric
from auditor.store import Store
from auditor.store.audits import Job

_LIBRARIES = ("cot-auditor", "torch", "transformers", "peft", "sentence-transformers")
_MAX_STEP = 10**15


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """What audits of a model and of imported transcripts have in common."""

    run: str
    step: int
    source: str
    fingerprint: str
    config: AuditConfig
    monitors: Sequence[MonitorId]
    """Controls included."""
    encoder: Snapshot | None
    cache: Cache

    def __post_init__(self) -> None:
        for kind, name in (("run", self.run), *(("suite", suite) for suite in self.suites)):
            if not name.strip() or len(name) > 200 or not name.isprintable():
                raise InputError(f"A {kind}'s name must be one line of 1 to 200 characters.")
        if not 0 <= self.step <= _MAX_STEP:
            raise InputError(f"The step must be from 0 to {_MAX_STEP:,}.")

    @property
    @abstractmethod
    def suites(self) -> Mapping[str, str]:
        """Each suite's name, and a hash of how its rollouts are made apart from the checkpoint."""

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Any]:
        """What identifies this audit's rollouts, as JSON."""

    @abstractmethod
    def prepare(self, store: Store) -> list[Job]:
        """Makes the last checks, and gives the jobs that produce the rollouts."""

    @property
    def capture(self) -> Capture | None:
        return None

    @property
    def has_training_set(self) -> bool:
        return False

    @property
    def caveats(self) -> list[str]:
        return []

    @cached_property
    def key(self) -> str:
        monitors = [(asdict(m), self._settings(m.name, m.scope)) for m in self.monitors]
        return content_key(self.fingerprint, self.inputs, self.suites, monitors, ESTIMATOR_VERSION)

    @cached_property
    def resources(self) -> Resources:
        embedder = Embedder(self.encoder, self.cache) if self.encoder else None
        return Resources(embedder, self.config.probe, self.capture.layers if self.capture else ())

    def recipe(self) -> dict[str, Any]:
        """Stored with the audit. With the same source, its `config` repeats it."""
        config = self.config.model_dump(mode="json")
        if self.encoder:
            config["text"]["encoder"] = self.encoder.source
        return {
            "source": self.source,
            "config": config,
            **self.inputs,
            "monitors": [asdict(monitor) for monitor in self.monitors],
            "versions": {name: version(name) for name in _LIBRARIES}
            | {"python": platform.python_version(), "estimators": ESTIMATOR_VERSION},
        }

    def comparable(self, metric: Metric) -> str:
        """A hash of what must match for this metric to be compared with another audit's."""
        settings = self._settings(metric.monitor, metric.scope)
        cuts = sorted(self.config.cuts) if metric.metric == "reliance" else None
        return content_key(self.suites[metric.suite], settings, cuts, ESTIMATOR_VERSION)

    def _settings(self, monitor: str | None, scope: str | None) -> object:
        if scope in ("states", "prompt-state"):
            return self.config.probe.model_dump(exclude={"max_gigabytes"})
        return self.encoder.fingerprint if self.encoder and monitor else None


def encoder_for(config: AuditConfig, cache: Cache) -> Snapshot | None:
    return find_encoder(config.text.encoder, cache) if config.text.encoder else None
