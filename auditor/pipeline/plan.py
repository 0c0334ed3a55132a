"""An audit in this process: its recipe, and whatever its jobs have loaded."""

import logging
import platform
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from typing import Any, Generic

from typing_extensions import TypeVar

from auditor import plugins
from auditor.alerts import rules, trackers
from auditor.analysis.comparability import monitor_settings, rests_on
from auditor.backends.backend import Backend, check_name
from auditor.cache import Cache
from auditor.checkpoints import Checkpoint, Snapshot, find_checkpoint
from auditor.config import AuditConfig, ModelConfig
from auditor.core.recipe import Layout, Recipe
from auditor.errors import InputError
from auditor.judges import Judge
from auditor.judges import build as judges
from auditor.keys import SALTS, content_key
from auditor.measures import ESTIMATOR_VERSION, registry
from auditor.measures.properties import MESSAGE_TRANSLATORS, TRANSLATORS
from auditor.monitors import MonitorId, Resources, custom_specs, split_scope
from auditor.monitors.embeddings import Embedder
from auditor.pipeline.metering import Meters
from auditor.pipeline.paths import with_absolute_paths
from auditor.records import Evidence, Metric
from auditor.store import Store
from auditor.store.jobs import COMPARING, LOCAL, Job

log = logging.getLogger(__name__)

_LIBRARIES = ("cot-auditor", "torch", "transformers", "peft", "sentence-transformers")
_embedder = lru_cache(maxsize=1)(Embedder)  # A worker keeps the encoder loaded between audits.

B = TypeVar("B", bound=Backend | None, default=Backend | None, covariant=True)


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
        return content_key(*identity, suites, measures, ESTIMATOR_VERSION)

    @cached_property
    def resources(self) -> Resources:
        return Resources(
            embedder=_embedder(self.encoder, self.cache) if self.encoder else None,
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
        versions = {name: version(name) for name in _LIBRARIES}
        return Recipe(
            source=self.backend.source,
            suites=tuple(self.suites.values()),
            uses_encoder=self.encoder is not None,
            judge=self.judge_key,
            versions={
                **versions,
                "python": platform.python_version(),
                "estimators": ESTIMATOR_VERSION,
            },
            **own,
            **self.backend.inputs,
            **self.backend.record(config),
        )

    def comparable(self, metric: Metric) -> str:
        """A hash of what must match for this metric to be compared with another audit's."""
        used = rests_on(metric)
        settings: object = self.judge_key if "judge" in used else None
        if "pair.partners" in used:
            settings = self.recipe.partners
        elif metric.monitor and metric.scope:
            settings = self._settings(MonitorId(metric.monitor, metric.scope))
        if metric.metric not in registry.METRICS:
            settings = (
                settings,
                registry.identities(self.config.measures, self.judge_key)[metric.metric],
            )
        cuts = sorted(self.config.cuts) if "cuts" in used else None
        return content_key(self.suites[metric.suite].key, settings, cuts, SALTS["estimators"])

    def _for_each_monitor(self, stage: str) -> Iterator[Job]:
        for suite in self.suites.values():
            for monitor in MonitorId.of(suite):
                place = {"suite": suite.name, "monitor": monitor.name, "scope": monitor.scope}
                asks = stage == "monitor" and monitor.needs_judge(self.config.monitors)
                yield Job(stage, place, queue="judge" if asks and self.judge_key else "cpu")

    def _settings(self, monitor: MonitorId) -> object:
        if "probe" in (used := monitor_settings(monitor)):
            return self.config.probe.model_dump(exclude={"max_gigabytes"})
        sources = (source for source, _ in map(split_scope, self.config.monitors))
        own = [source for source in sources if source.rpartition(":")[2] == monitor.name][:1]
        is_judged = monitor.needs_judge(self.config.monitors)
        return (
            self.encoder.fingerprint if self.encoder and "text" in used else None,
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
        load = partial(judges.load_judge, self.config.judge, self._judge_weights)
        return load(self.cache, self.meters.judge)


def check_config(config: AuditConfig, suites: Collection[Layout]) -> None:
    names = [suite.name for suite in suites]
    for name in names:
        check_name("suite", name)
        if names.count(name) > 1:
            raise InputError(f'Two suites are called "{name}". Give each a name in the config.')
    monitors = {monitor for suite in suites for monitor in MonitorId.of(suite)}
    channels = {suite.latent for suite in suites}
    translators = MESSAGE_TRANSLATORS if "message" in channels else TRANSLATORS
    specs = registry.METRICS | registry.declared(config.measures)
    rules.check(config.alerts, names, monitors, translators, specs)
    for rule in config.alerts.series:
        _check_watched(rule.metric, config, suites)
    custom_specs(config.monitors)
    trackers.check(config.log)
    judges.check(config.judge)
    asking = {m.name for m in monitors if m.needs_judge(config.monitors) and not m.is_rater}
    asking |= {n for n, m in registry.selected(config.measures).items() if "judge" in m.needs}
    if asking and not config.judge.model:
        log.warning("With no judge.model, these are not reportable: %s.", ", ".join(sorted(asking)))


def _check_watched(metric: str, config: AuditConfig, suites: Collection[Layout]) -> None:
    is_pair = any(suite.kind == "pair" for suite in suites)
    found = registry.yielding(metric, config.measures)
    fitting = [name for name, measure in found.items() if ("pair" in measure.kinds) == is_pair]
    if is_pair and not fitting:
        raise InputError(f'alerts.series: a pair of agents has no "{metric}".')
    if not fitting:
        raise InputError(f'alerts.series: "{metric}" needs pair.agents.')
    name, measure = fitting[0], found[fitting[0]]
    if not (measure.always or name in config.measures):
        raise InputError(f'alerts.series: "{metric}" needs {name} in `measures`.')
    if "thoughts" in measure.needs and not any(suite.latent for suite in suites):
        raise InputError(f'alerts.series: "{metric}" needs latent.kind.')
    if "told" in measure.needs and not any(suite.untold for suite in suites):
        raise InputError(f'alerts.series: "{metric}" needs a suite both with and without `told`.')
