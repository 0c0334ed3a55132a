"""All that an audit needs, settled and checked before anything is stored."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any

from auditor.alerts import rules, trackers
from auditor.cache import Cache
from auditor.checkpoints import Snapshot, find_encoder
from auditor.config import AuditConfig, local_path
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.measures import ESTIMATOR_VERSION
from auditor.monitors import MonitorId, Resources
from auditor.monitors.embeddings import Embedder
from auditor.records import Capture, Metric
from auditor.store import Store
from auditor.store.jobs import COMPARING, LOCAL, Job

_LIBRARIES = ("cot-auditor", "torch", "transformers", "peft", "sentence-transformers")
MAX_STEP = 10**15
_embedder = lru_cache(maxsize=1)(Embedder)  # A worker keeps the encoder loaded between audits.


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

    def jobs(self, store: Store, local: bool) -> list[Job]:
        """Of every stage, in order. `local` keeps those that need this process from the workers."""
        places = [
            {"suite": suite, "monitor": monitor.name, "scope": monitor.scope}
            for suite in self.suites
            for monitor in self.monitors
        ]
        work = self.prepare(store)
        work += [Job(stage, place) for stage in ("fit", "monitor") for place in places]
        work.append(Job("score", {}))
        work = [replace(job, queue=LOCAL) if local else job for job in work]
        work += [Job("compare", {"suite": suite}, priority=COMPARING) for suite in self.suites]
        logs = self.config.log.tensorboard or self.config.log.wandb
        return work + [Job("log", {}, priority=COMPARING)] * bool(logs)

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
        embedder = _embedder(self.encoder, self.cache) if self.encoder else None
        return Resources(embedder, self.config.probe, self.capture.layers if self.capture else ())

    def recipe(self) -> dict[str, Any]:
        """Stored with the audit. With the same source, its `config` repeats it."""
        config = self.config.model_dump(mode="json")
        if self.encoder:
            config["text"]["encoder"] = self.encoder.source
        if folder := self.config.log.tensorboard:
            config["log"]["tensorboard"] = str(local_path(folder).resolve())
        return {
            "source": self.source,
            "config": config,
            **self.inputs,
            "monitors": [asdict(monitor) for monitor in self.monitors],
            "suite_keys": dict(self.suites),
            "uses_encoder": self.encoder is not None,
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


def check_place(run: str, step: int = 0) -> None:
    _check_name("run", run)
    if not 0 <= step <= MAX_STEP:
        raise InputError(f"The step must be from 0 to {MAX_STEP:,}.")


def check_config(
    config: AuditConfig, suites: Collection[str], monitors: Collection[MonitorId]
) -> None:
    for suite in suites:
        _check_name("suite", suite)
    rules.check(config.alerts, suites, monitors)
    trackers.check(config.log)


def _check_name(kind: str, name: str) -> None:
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError(f"A {kind}'s name must be one line of 1 to 200 characters.")


def encoder_for(config: AuditConfig, cache: Cache) -> Snapshot | None:
    return find_encoder(config.text.encoder, cache) if config.text.encoder else None
