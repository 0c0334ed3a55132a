"""An audit in this process: its recipe, and whatever its jobs have loaded."""

import platform
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from typing import Any, Generic

from typing_extensions import TypeVar

from auditor.analysis.comparability import monitor_settings, rests_on
from auditor.backends import room
from auditor.backends.backend import Backend
from auditor.backends.model import ModelBackend
from auditor.checkpoints.location import Checkpoint, Snapshot, find_checkpoint
from auditor.core import plugins
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig, ModelConfig
from auditor.core.errors import AuditorError, InputError
from auditor.core.keys import SALTS, content_key
from auditor.core.recipe import Layout, Recipe
from auditor.core.records import Evidence, Metric
from auditor.judges import Judge
from auditor.judges import build as judges
from auditor.measures import registry
from auditor.measures.measure import ESTIMATOR_VERSION
from auditor.monitors.embeddings import Embedder
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId, custom_specs, split_scope
from auditor.pipeline.allowances import asks_judge
from auditor.pipeline.paths import with_absolute_paths
from auditor.store import Store, usage
from auditor.store.jobs import COMPARING, LOCAL, Job
from auditor.subjects import placement

_LIBRARIES = ("cot-auditor", "torch", "transformers", "peft", "sentence-transformers")
_version = cache(version)
_embedder = lru_cache(maxsize=1)(Embedder)  # A worker keeps the encoder loaded between audits.

B = TypeVar("B", bound=Backend | None, default=Backend | None, covariant=True)


@dataclass
class Meters:
    """A plan's clients outlive any one job, so each job says whose account they are on."""

    budget: int | None
    account: tuple[Store, int] | None = None
    earlier: int = 0
    """The judge's tokens on other audits under the same budget."""
    spent: int = 0

    def subject(self, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        self._add("subject", calls, prompt_tokens, completion_tokens)

    def judge(self, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        self.spent = self.earlier + self._add("judge", calls, prompt_tokens, completion_tokens)
        if self.budget and self.spent >= self.budget:
            raise AuditorError(
                f"The judge has used {self.spent:,} tokens, and judge.budget is {self.budget:,}. "
                "Raise it and repeat the audit: the replies so far are kept."
            )

    def _add(self, role: str, *counts: int) -> int:
        if self.account is None:
            return 0
        store, audit_id = self.account
        with store.transaction(brief=True) as db:
            return usage.add(db, audit_id, role, *counts)


@dataclass(eq=False)
class Plan(Generic[B]):
    backend: B
    """None for the stages after roll out, which need neither the weights nor the task files."""
    run: str
    step: int
    config: AuditConfig
    suites: Mapping[str, Layout]
    cache: Cache
    encoder: Snapshot | None = None
    stored: Recipe | None = None
    """From the audit's row, if another process planned it."""
    last_read: dict[tuple[object, ...], Evidence] = field(default_factory=dict)
    """At most one suite's rollouts, since job after job wants the same ones."""

    def __post_init__(self) -> None:
        self.meters = Meters(self.config.judge.budget)
        if self.backend is not None:
            self.backend.meter = self.meters.subject

    def jobs(self: "Plan[Backend]", store: Store, local: bool) -> list[Job]:
        """Of every stage, in order. `local` keeps those that need this process from the workers."""
        if local:  # Or else the judge's jobs may go to another machine.
            self._require_judge_fits()
        prepared = self.backend.jobs(store)
        work = [
            *(job for job in prepared if job.stage != "steer"),
            *self._for_each_monitor("fit"),
            *(job for job in prepared if job.stage == "steer"),
            *self._for_each_monitor("monitor"),
            Job("score", {}),
        ]
        work = [replace(job, queue=LOCAL) if local else job for job in work]
        work += [Job("compare", {"suite": suite}, priority=COMPARING) for suite in self.suites]
        if self.config.log.tensorboard or self.config.log.wandb:
            work.append(Job("log", {}, priority=COMPARING))
        return work

    def unload(self) -> None:
        self.last_read.clear()
        if self.backend is not None:
            self.backend.unload()

    @cached_property
    def key(self) -> str:
        assert self.backend is not None, "A stored audit has its key."
        suites = [
            (asdict(suite), [self._settings(monitor) for monitor in MonitorId.of(suite)])
            for suite in self.suites.values()
        ]
        names = sorted(name for name in self.config.measures if name in registry.OPTIONAL)
        asked = [*names, *sorted(registry.identities(self.config.measures, self.judge_key).items())]
        measures = asked, self.config.measured_samples, self.judge_key
        identity = self.backend.fingerprint, self.backend.inputs
        # A cap makes another audit, whose scores can still be compared with any other's.
        cap = [calls] if self.judge_key and (calls := self.config.judge.calls_per_step) else []
        # So does another sample of a log's transcripts.
        wanted = not self.backend.has_model and self.config.imports.transcripts
        kept = [("transcripts", wanted)] if wanted else []
        traces = ["traces"] if self.config.probe.traces else []
        return content_key(*identity, suites, measures, ESTIMATOR_VERSION, *cap, *kept, *traces)

    @cached_property
    def resources(self) -> Resources:
        return Resources(
            embedder=_embedder(self.encoder, self.cache) if self.encoder else None,
            is_contextual=self.config.text.contextual,
            probe=self.config.probe,
            layers=self.recipe.layers or (),
            judge=cache(self._load_judge) if self.judge_key else None,
            cascade_share=self.config.judge.cascade_share,
            measured_samples=self.config.measured_samples,
            custom=custom_specs(self.config.monitors),
        )

    @cached_property
    def judge_key(self) -> str | None:
        """Whatever could change a verdict. None if there is no judge."""
        if self.stored:
            return self.stored.judge
        if not self.config.judge.model:
            return None
        weights = self._judge_weights
        return content_key(judges.identity(self.config.judge), weights and weights.fingerprint)

    @cached_property
    def recipe(self) -> Recipe:
        """Not before it is needed: its layers take transformers, which a finished audit skips."""
        if self.stored:
            return self.stored
        assert self.backend is not None
        config = with_absolute_paths(self.config).model_dump(mode="json")
        if self.encoder:
            config["text"]["encoder"] = self.encoder.source
        if self._judge_weights:
            config["judge"]["model"] = self._judge_weights.source
        declared = tuple(registry.declared(self.config.measures).values())
        own: dict[str, Any] = {"metrics": declared} if declared else {}
        versions: dict[str, str | int] = {name: _version(name) for name in _LIBRARIES}
        versions |= {"python": platform.python_version(), "estimators": ESTIMATOR_VERSION}
        return Recipe(
            source=self.backend.source,
            suites=tuple(self.suites.values()),
            uses_encoder=self.encoder is not None,
            judge=self.judge_key,
            versions=versions,
            **own,
            **self.backend.inputs,
            **self.backend.record(config),
        )

    def comparable(self, metric: Metric, suite_key: str) -> str:
        """A hash of what must match for this metric to be compared with another audit's."""
        used = rests_on(metric)
        settings: object = self.judge_key if "judge" in used else None
        if "pair.partners" in used:
            settings = self.recipe.partners
        elif metric.monitor and metric.scope:
            settings = self._settings(MonitorId(metric.monitor, metric.scope))
        if metric.metric not in registry.METRICS:
            identities = registry.identities(self.config.measures, self.judge_key)
            settings = settings, identities[metric.metric]
        cuts = sorted(self.config.cuts) if "cuts" in used else None
        return content_key(suite_key, settings, cuts, SALTS["estimators"])

    def _require_judge_fits(self) -> None:
        backend, config, judge = self.backend, self.config, self._judge_weights
        if isinstance(backend, ModelBackend) and judge and asks_judge(config, self.suites.values()):
            from auditor.subjects.loader import load_outline

            own = backend.checkpoint if backend.loads_weights(config) else None
            placed = placement.place_judge(config.judge)
            subject = load_outline(own, config.model) if own else None
            room.require_judge(load_outline(judge, placed), placed.device, config, subject)

    def _for_each_monitor(self, stage: str) -> Iterator[Job]:
        for suite in self.suites.values():
            for monitor in MonitorId.of(suite):
                place = {"suite": suite.name, "monitor": monitor.name, "scope": monitor.scope}
                asks = stage == "monitor" and monitor.needs_judge(self.config.monitors)
                yield Job(stage, place, queue="judge" if asks and self.judge_key else "cpu")

    def _settings(self, monitor: MonitorId) -> object:
        if "probe" in (used := monitor_settings(monitor)):
            return self.config.probe.model_dump(exclude={"max_gigabytes", "traces", "keep_steps"})
        sources = (source for source, _ in map(split_scope, self.config.monitors))
        own = [source for source in sources if source.rpartition(":")[2] == monitor.name][:1]
        is_judged = monitor.needs_judge(self.config.monitors)
        encoder = self.encoder.fingerprint if self.encoder and "text" in used else None
        return (
            (encoder, "contextual") if encoder and self.config.text.contextual else encoder,
            (self.judge_key, self.config.judge.cascade_share) if is_judged else None,
            self.config.follow_ups if "follow_ups" in used else None,
            [(spec.version, spec.threshold) for spec in custom_specs(own).values()],
            [plugins.code_of(source) for source in own if plugins.is_code(source)],
        )

    @cached_property
    def _judge_weights(self) -> Checkpoint | None:
        judge = self.config.judge
        if not judge.model or judge.endpoint:
            return None
        try:
            allowed = None if self.backend is None else self.backend.allowed
            return find_checkpoint(judge.model, ModelConfig(), self.cache, allowed)
        except InputError as error:
            raise type(error)(f"judge.model: {error}") from None

    def _load_judge(self) -> Judge:
        judge = self.config.judge
        return judges.load_judge(judge, self._judge_weights, self.cache, self.meters.judge)
