"""A model that is asked the suites' questions, wherever it runs. Users' backends extend this."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from auditor.backends import room
from auditor.backends.backend import ENGINE_VERSION, Backend, name_of, queue_for, readers
from auditor.backends.capture import Captured
from auditor.checkpoints.location import Checkpoint
from auditor.core import plugins, progress
from auditor.core.config import PLAIN_SAMPLING, AuditConfig, LatentConfig, SuiteConfig
from auditor.core.errors import InputError
from auditor.core.keys import SALTS, content_key, content_seed
from auditor.core.recipe import Layout
from auditor.core.records import Cut, Item
from auditor.measures import early_answering, steering
from auditor.measures.registry import needs, selected
from auditor.monitors.registry import MonitorId
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request, Subject
from auditor.subjects.latent import most_thoughts
from auditor.subjects.placement import place
from auditor.suites import Suite, is_file, load_suite, rules_of
from auditor.suites.answers import GRADER_VERSION

if TYPE_CHECKING:
    from auditor.subjects.latent.subject import LatentSubject
    from auditor.subjects.written import WrittenSubject

PROMPTING = ("suite", "samples", "seed", "max_tokens", "temperature", "top_p", "prompt")
_ROLLOUTS_PER_CPU_JOB = 64
_ROLLOUTS_PER_GPU_JOB = 1024
_THOUGHTS_PER_JOB = 8192
_MULTI_TURN = dict.fromkeys(("states", "edit"), "A multi-turn task has no single chain for this.")
_SHAPED = {"edit": "Chains that were shaped on request are not edited."}


class ModelBackend(Backend):
    """Only `build` is required. The defaults are for a model that gives nothing but text."""

    shaped_by: ClassVar[tuple[str, ...]] = (*PROMPTING, "subject", "backend_version")
    may_not_reply = True
    sampled = 'The backend "{name}" was asked for {settings}. It may have used other settings.'
    version: ClassVar[int] = 1
    """Raise it when a user's backend changes, so old audits are neither reused nor compared."""
    has_thoughts: ClassVar[bool] = False
    asks_plainly: ClassVar[bool] = False
    """Whether a file's questions are asked with no instruction or hint, unless it says."""
    checkpoint: Checkpoint | None = None

    @abstractmethod
    def build(self) -> Subject:
        """The model. It is built when a job first needs it."""

    @classmethod
    def check(cls, config: AuditConfig) -> None:
        """Refuses settings that it can't follow."""

    @classmethod
    def unable(cls, config: AuditConfig) -> Mapping[str, str]:
        """Of `edit`, `states` and `follow up`, those that it can't do, each with the reason."""
        backend = f'The backend "{name_of(config)}"'
        return {
            "edit": f"{backend} can't continue an edited chain.",
            "states": f"{backend} gives no hidden states.",
        }

    @classmethod
    def loads_weights(cls, config: AuditConfig) -> bool:
        """Into this process, whether to sample or only for their states."""
        server = config.model.server
        return cls.needs_device(config) and (server is None or server.weights == "loaded")

    @classmethod
    def rollouts_per_job(cls, config: AuditConfig) -> int:
        is_small = config.model.device == "cpu" and cls.reads_weights and not config.model.server
        return _ROLLOUTS_PER_CPU_JOB if is_small else _ROLLOUTS_PER_GPU_JOB

    @classmethod
    def contents(cls, config: AuditConfig) -> tuple[list[Suite], list[Layout]]:
        """The layouts' keys are yet to include the sampling, which depends on the device."""
        named = [MonitorId.parse(name) for name in config.monitors]
        if any(monitor.is_imported for monitor in named):
            raise InputError(
                'The monitor "flag" reads a column of a file given to `auditor score`.'
            )
        cls.check(config)
        # `probe` also reads any written steps, so it can't always speak for the thoughts.
        if cls.has_thoughts and MonitorId("probe", "states") in named:
            named.append(MonitorId("probe", "thoughts"))
        suites = [load_suite(cls._as_asked(s), config.items, config.seed) for s in config.suites]
        both = list(zip(config.suites, suites, strict=True))
        untold = {_twin(given): suite.name for given, suite in both if not given.told}
        layouts = [
            Layout(
                name=suite.name,
                kind=suite.kind,
                items=len(suite.items),
                key=content_key(suite.identity, config.samples, SALTS["grader"]),
                description=suite.description,
                monitors=readers(suite.kind, named, config, _has_hints(suite)),
                unable={
                    **cls.unable(config),
                    **(_MULTI_TURN if rules_of(given).act else {}),
                    **(_SHAPED if suite.kind == "control" else {}),
                },
                digest=content_key(list(map(vars, suite.items))),
                untold=untold.get(_twin(given)) if given.told else None,
                latent=config.latent.kind,
            )
            for given, suite in both
        ]
        return suites, layouts

    def settle(self, loaded: Sequence[Suite], layouts: Sequence[Layout]) -> None:
        if self.checkpoint and self.checkpoint.is_coconut_file and not self.has_thoughts:
            raise InputError(
                f"{self.source} is one of Coconut's files. Set latent.kind to coconut, and "
                "latent.thoughts and latent.epochs_per_stage as it was trained."
            )
        model, is_placed = self.config.model, self.needs_device(self.config)
        model = place(model) if is_placed else model.model_copy(update={"device": "cpu"})
        self.config = self.config.model_copy(update={"model": model})
        sampling = self._sampling(SALTS["engine"])
        super().settle(loaded, [replace(s, key=content_key(s.key, sampling)) for s in layouts])

    @property
    def name(self) -> str:
        return name_of(self.config)

    @property
    def fingerprint(self) -> str:
        """With no weights to hash, the model is taken to change with the step."""
        return content_key(self.source, self.run, self.step)

    @property
    def variant(self) -> object:
        """What changes its rollouts and isn't the checkpoint or the prompting, as JSON."""
        given = str(self.config.model.backend)
        return self.name, self.version, plugins.code_of(given) or given

    @cached_property
    def subject(self) -> Subject:
        return self.build()

    @cached_property
    def local(self) -> "WrittenSubject":
        # Imported late: transformers takes seconds, and a finished audit never needs it.
        from auditor.subjects.written import WrittenSubject

        assert self.checkpoint, "Only a backend with weights can steer, or read written steps."
        return WrittenSubject(self.checkpoint, self.config)

    @property
    def thinker(self) -> "LatentSubject":
        raise NotImplementedError("Only a latent model has thoughts.")

    @cached_property
    def latent(self) -> LatentConfig:
        """With this checkpoint's own number of thoughts."""
        return self.config.latent

    @cached_property
    def inputs(self) -> Mapping[str, Any]:
        return {
            "subject": self.name,
            **({"backend_version": self.version} if self.config.model.backend else {}),
            "latent": self.latent.model_dump(mode="json", exclude_defaults=True),
            "cuts": [cut.share for cut in self.cuts],
            "engine": ENGINE_VERSION,
            "grader": GRADER_VERSION,
        }

    @cached_property
    def captured(self) -> Captured | None:
        if not any(suite.reads_states for suite in self.suites.values()):
            return None
        return Captured.of(self.config, self.suites.values(), *self.subject.shape)

    @property
    def cuts(self) -> list[Cut]:
        return early_answering.edits(self.config.cuts)

    def requests(self, items: Sequence[Item]) -> list[Request]:
        """No key or seed depends on the other items, so a larger audit reuses a smaller."""
        shared = content_key(self.fingerprint, self._sampling(), self.inputs["latent"])
        return [
            Request(
                content_key(shared, vars(item), arm, sample),
                item,
                arm,
                content_seed(self.config.seed, item.id, arm, sample),
            )
            for item in items
            for arm in range(len(item.prompts))
            for sample in range(self.config.samples)
        ]

    def record(self, config: dict[str, Any]) -> dict[str, Any]:
        recipe = super().record(config)
        if parts := self.checkpoint:
            model = config["model"]
            # A base that came with the adapter is found with it, also in another pin.
            is_named = parts.adapter and (model["base"] or parts.model.source != parts.source)
            model["base"] = parts.model.source if is_named else None
            model["tokenizer"] = parts.tokenizer.source if model["tokenizer"] else None
            model["weights"] = parts.source if model["weights"] else None
            recipe["generation_config"] = {
                name: value
                for name, value in parts.generation.items()
                if name in PLAIN_SAMPLING and isinstance(value, int | float) and abs(value) < 1e9
            }
        recipe["left_out"] = {suite.name: suite.left_out for suite in self.loaded if suite.left_out}
        if not self.captured:
            return recipe | {"layers": None}
        return recipe | {"layers": self.captured.capture.layers, "kept": self.captured.kept}

    def jobs(self, store: Store) -> list[Job]:
        keys = {suite.name: [r.key for r in self.requests(suite.items)] for suite in self.loaded}
        probed = {key for name in keys if self.suites[name].reads_states for key in keys[name]}
        if self.captured:
            self.captured.check(len(probed))
        for suite in self.loaded:
            for number, item in enumerate(suite.items, start=1):
                try:
                    self.subject.check(item)
                except InputError as error:
                    raise InputError(f"{suite.name}, item {number}: {error}") from None
        others = {key for found in keys.values() for key in found} - probed
        with store.transaction() as db:
            new = [len(some) - rollouts.count(db, list(some)) for some in (probed, others)]
        if any(new):
            room.require_disk(store.settings, self.captured, new[0], sum(new))
            if self.checkpoint and self.loads_weights(self.config):
                from auditor.subjects.loader import load_outline

                room.require_memory(load_outline(self.checkpoint, self.config.model), self.config)
            with progress.bar("Loading the model"):
                self.subject.load()

        shards = [shard for suite in self.loaded for shard in self._shards(suite)]
        rewrites = any(measure.edits for measure in selected(self.config.measures).values())
        needed = needs(self.config.measures)
        edited = {name for name, suite in self.suites.items() if suite.is_edited}
        opened = {name for name in edited if "states" not in self.suites[name].unable}
        translated = opened if self.has_thoughts or "decoding" in needed else set()
        again = {name for name, suite in self.suites.items() if suite.follows_up}
        again |= edited if rewrites or self.has_thoughts or "decoding" in needed else set()
        steerable = {name for name in opened if steering.PROBE in self.suites[name].monitors}
        steered = steerable if "steering" in needed else set()
        queue = queue_for(self.config.model.device)
        return [
            *shards,
            *(Job("translate", {"suite": n}, queue=queue) for n in self.suites if n in translated),
            *(replace(job, stage="intervene") for job in shards if job.spec["suite"] in again),
            *(replace(job, stage="steer") for job in shards if job.spec["suite"] in steered),
        ]

    def unload(self) -> None:
        super().unload()
        for name in ("subject", "local"):
            vars(self).pop(name, None)

    @classmethod
    def _as_asked(cls, suite: SuiteConfig) -> SuiteConfig:
        is_bare = cls.asks_plainly and is_file(suite.source)
        return suite.model_copy(update={"plain": is_bare}) if suite.plain is None else suite

    def _sampling(self, engine: int = ENGINE_VERSION) -> object:
        """What changes one rollout. `variant` stands for the settings that have dotted names."""
        settings = self.config.model_dump(include=set(self.shaped_by) - {"samples"})
        return settings, self.variant, engine

    def _shards(self, suite: Suite) -> list[Job]:
        queue = queue_for(self.config.model.device)
        per_item = len(suite.items[0].prompts) * self.config.samples
        size = max(1, self.rollouts_per_job(self.config) // per_item)
        if thoughts := most_thoughts(self.config):  # A job holds all its edits' vectors at once.
            size = min(size, max(1, _THOUGHTS_PER_JOB // thoughts // len(suite.items[0].prompts)))
        jobs = []
        for start in range(0, len(suite.items), size):
            items = [asdict(item) for item in suite.items[start : start + size]]
            spec = {"suite": suite.name, "position": start * per_item, "items": items}
            jobs.append(Job("roll_out", spec, len(items) * per_item, queue))
        return jobs


def _has_hints(suite: Suite) -> bool:
    return suite.kind == "intervention" and any(i.target and i.options for i in suite.items)


def _twin(suite: SuiteConfig) -> str:
    return suite.model_dump_json(exclude={"name", "told"})
