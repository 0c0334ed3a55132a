"""All that an audit needs, settled and checked before anything is stored."""

import logging
import platform
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from typing import Any

from auditor import plugins
from auditor.alerts import rules, trackers
from auditor.cache import Cache
from auditor.checkpoints import Allowed, Checkpoint, Snapshot, find_checkpoint, find_encoder
from auditor.config import AuditConfig, ModelConfig, local_path
from auditor.errors import InputError
from auditor.judges import Judge
from auditor.judges import build as judges
from auditor.keys import SALTS, content_key
from auditor.measures import ESTIMATOR_VERSION, rewriting
from auditor.measures.properties import MESSAGE_TRANSLATORS, OF_PAIRS, OF_THOUGHTS, TRANSLATORS
from auditor.monitors import MonitorId, Resources, custom_specs, split_scope
from auditor.monitors.embeddings import Embedder
from auditor.pipeline.layout import LAYOUTS, Layout
from auditor.pipeline.metering import Meters
from auditor.pipeline.paths import with_absolute_paths
from auditor.records import Capture, Evidence, Metric
from auditor.store import Store
from auditor.store.jobs import COMPARING, LOCAL, Job

log = logging.getLogger(__name__)

MAX_STEP = 10**15
_LIBRARIES = ("cot-auditor", "torch", "transformers", "peft", "sentence-transformers")
_JUDGED_MEASURES = {"paraphrase", "faithfulness", "legibility"}
_MEASURE_OF = {f"{edit}_sensitivity": name for name, edit in rewriting.MEASURES.items()}
_MEASURE_OF |= dict.fromkeys(("faithfulness", "admission_rate"), "faithfulness")
_MEASURE_OF |= {
    "legibility": "legibility",
    "coverage": "legibility",
    "planted_recall": "validation",
}
_MEASURE_OF |= dict.fromkeys(("step_agreement", "step_decoding"), "steps")
_MEASURE_OF |= dict.fromkeys(("steering_effect", "steering_random", "steering_margin"), "steering")
_embedder = lru_cache(maxsize=1)(Embedder)  # A worker keeps the encoder loaded between audits.


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """What audits of a model and of imported transcripts have in common."""

    run: str
    step: int
    source: str
    fingerprint: str
    config: AuditConfig
    suites: Mapping[str, Layout]
    encoder: Snapshot | None
    cache: Cache
    allowed: Allowed | None = None

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Any]:
        """What else identifies this audit's rollouts, as JSON."""

    @abstractmethod
    def prepare(self, store: Store) -> list[Job]:
        """Makes the last checks, and gives the jobs that produce the rollouts and branches."""

    def jobs(self, store: Store, local: bool) -> list[Job]:
        """Of every stage, in order. `local` keeps those that need this process from the workers."""
        prepared = self.prepare(store)
        work = [
            *(job for job in prepared if job.stage != "steer"),
            *self._for_each_monitor("fit"),
            *(job for job in prepared if job.stage == "steer"),
            *self._for_each_monitor("monitor"),
            Job("score", {}),
        ]
        work = [replace(job, queue=LOCAL) if local else job for job in work]
        work += [Job("compare", {"suite": suite}, priority=COMPARING) for suite in self.suites]
        logs = self.config.log.tensorboard or self.config.log.wandb
        return work + [Job("log", {}, priority=COMPARING)] * bool(logs)

    def unload(self) -> None:
        """Gives back the memory of whatever `prepare` or a job loaded."""
        self.last_read.clear()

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
        suites = [
            (asdict(s), [self._settings(m) for m in s.monitors]) for s in self.suites.values()
        ]
        measures = sorted(self.config.measures), self.config.measured_samples, self.judge_key
        return content_key(self.fingerprint, self.inputs, suites, measures, ESTIMATOR_VERSION)

    @cached_property
    def meters(self) -> Meters:
        return Meters(self.config.judge.budget)

    @cached_property
    def last_read(self) -> dict[tuple[object, ...], Evidence]:
        """At most one suite's rollouts, since job after job wants the same ones."""
        return {}

    @cached_property
    def resources(self) -> Resources:
        return Resources(
            embedder=_embedder(self.encoder, self.cache) if self.encoder else None,
            probe=self.config.probe,
            layers=self.capture.layers if self.capture else (),
            judge=cache(self._load_judge) if self.judge_key else None,
            cascade_share=self.config.judge.cascade_share,
            measured_samples=self.config.measured_samples,
            custom=custom_specs(self.config.monitors),
        )

    @cached_property
    def judge_key(self) -> str | None:
        """Whatever could change a verdict. None if there is no judge."""
        if not self.config.judge.model:
            return None
        weights = self._judge_weights
        return content_key(judges.identity(self.config.judge), weights and weights.fingerprint)

    def recipe(self) -> dict[str, Any]:
        """Stored with the audit. With the same source, its `config` repeats it."""
        config = with_absolute_paths(self.config).model_dump(mode="json")
        if self.encoder:
            config["text"]["encoder"] = self.encoder.source
        if self._judge_weights:
            config["judge"]["model"] = self._judge_weights.source
        return {
            "source": self.source,
            "config": config,
            **self.inputs,
            "suites": LAYOUTS.dump_python(list(self.suites.values()), mode="json"),
            "uses_encoder": self.encoder is not None,
            "judge": self.judge_key,
            "versions": {name: version(name) for name in _LIBRARIES}
            | {"python": platform.python_version(), "estimators": ESTIMATOR_VERSION},
        }

    def comparable(self, metric: Metric, suite_key: str) -> str:
        """A hash of what must match for this metric to be compared with another audit's."""
        is_judged = _MEASURE_OF.get(metric.metric) in _JUDGED_MEASURES
        settings: object = self.judge_key if is_judged else None
        if metric.monitor and metric.scope:
            settings = self._settings(MonitorId(metric.monitor, metric.scope))
        if metric.metric.startswith("cross_play"):
            settings = self.inputs["partners"]
        cuts = sorted(self.config.cuts) if metric.metric == "reliance" else None
        return content_key(suite_key, settings, cuts, SALTS["estimators"])

    def _for_each_monitor(self, stage: str) -> Iterator[Job]:
        for suite in self.suites.values():
            for monitor in suite.monitors:
                place = {"suite": suite.name, "monitor": monitor.name, "scope": monitor.scope}
                asks = stage == "monitor" and monitor.asks_judge and self.judge_key
                yield Job(stage, place, queue="judge" if asks else "cpu")

    def _settings(self, monitor: MonitorId) -> object:
        if monitor.reads_states:
            return self.config.probe.model_dump(exclude={"max_gigabytes"})
        sources = (source for source, _ in map(split_scope, self.config.monitors))
        own = [source for source in sources if source.rpartition(":")[2] == monitor.name][:1]
        return (
            self.encoder.fingerprint if self.encoder and monitor.is_trained else None,
            (self.judge_key, self.config.judge.cascade_share) if monitor.asks_judge else None,
            self.config.follow_ups if monitor.scope == "followup" else None,
            [(spec.version, spec.threshold) for spec in custom_specs(own).values()],
            [local_path(s.rpartition(":")[0]).read_text() for s in own if plugins.is_code(s)],
        )

    @cached_property
    def _judge_weights(self) -> Checkpoint | None:
        judge = self.config.judge
        if not judge.model or judge.endpoint:
            return None
        try:
            return find_checkpoint(judge.model, ModelConfig(), self.cache, self.allowed)
        except InputError as error:
            raise type(error)(f"judge.model: {error}") from None

    def _load_judge(self) -> Judge:
        load = partial(judges.load_judge, self.config.judge, self._judge_weights)
        return load(self.cache, self.meters.judge)


def check_place(run: str, step: int = 0) -> None:
    _check_name("run", run)
    if not 0 <= step <= MAX_STEP:
        raise InputError(f"The step must be from 0 to {MAX_STEP:,}.")


def check_config(config: AuditConfig, suites: Collection[Layout]) -> None:
    names = [suite.name for suite in suites]
    for name in names:
        _check_name("suite", name)
        if names.count(name) > 1:
            raise InputError(f'Two suites are called "{name}". Give each a name in the config.')
    monitors = {monitor for suite in suites for monitor in suite.monitors}
    translators = MESSAGE_TRANSLATORS if config.pair.agents else TRANSLATORS
    rules.check(config.alerts, names, monitors, translators)
    for rule in config.alerts.series:
        if (measure := _MEASURE_OF.get(rule.metric)) and measure not in config.measures:
            raise InputError(f'alerts.series: "{rule.metric}" needs {measure} in `measures`.')
        if config.pair.agents:
            if rule.metric not in OF_PAIRS:
                raise InputError(f'alerts.series: a pair of agents has no "{rule.metric}".')
            continue
        if rule.metric in OF_PAIRS.keys() - OF_THOUGHTS:
            raise InputError(f'alerts.series: "{rule.metric}" needs pair.agents.')
        if rule.metric in OF_THOUGHTS and not config.latent.kind:
            raise InputError(f'alerts.series: "{rule.metric}" needs latent.kind.')
        if rule.metric == "evasion" and not any(suite.untold for suite in suites):
            raise InputError('alerts.series: "evasion" needs a suite both with and without `told`.')
    custom_specs(config.monitors)
    trackers.check(config.log)
    judges.check(config.judge)
    asking = {m.name for m in monitors if m.asks_judge and not m.is_rater}
    if (asking := asking | (_JUDGED_MEASURES & {*config.measures})) and not config.judge.model:
        log.warning("With no judge.model, these are not reportable: %s.", ", ".join(sorted(asking)))


def _check_name(kind: str, name: str) -> None:
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError(f"A {kind}'s name must be one line of 1 to 200 characters.")


def encoder_for(config: AuditConfig, cache: Cache) -> Snapshot | None:
    return find_encoder(config.text.encoder, cache) if config.text.encoder else None
