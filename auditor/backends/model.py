"""Plans the audit of a model, local or served."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from auditor import progress
from auditor.cache import Cache
from auditor.checkpoints import Allowed, Checkpoint, find_checkpoint, step_of
from auditor.config import PLAIN_SAMPLING, AuditConfig, LatentConfig
from auditor.errors import InputError
from auditor.keys import SALTS, content_key, content_seed
from auditor.measures import early_answering, rethinking, rewriting, steering
from auditor.pipeline.contents import ENGINE_VERSION, contents, sampling
from auditor.pipeline.plan import Plan, check_place, encoder_for
from auditor.records import Capture, Cut, Item
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request, Subject
from auditor.subjects.latent import SUBJECTS, most_thoughts, thoughts_at
from auditor.subjects.placement import place
from auditor.suites import Suite
from auditor.suites.answers import GRADER_VERSION

if TYPE_CHECKING:
    from auditor.subjects.latent.subject import LatentSubject
    from auditor.subjects.written import WrittenSubject

_DEFAULT_LAYERS = 8
_ROLLOUTS_PER_CPU_JOB = 64
_ROLLOUTS_PER_GPU_JOB = 1024
_THOUGHTS_PER_JOB = 8192


@dataclass(frozen=True, kw_only=True)
class ModelPlan(Plan):
    checkpoint: Checkpoint | None
    """None for a served model whose weights aren't given."""
    loaded: Sequence[Suite]

    @cached_property
    def subject(self) -> Subject:
        if not self.config.model.endpoint:
            return self.local
        from auditor.subjects.served import ServedSubject

        local = self.local if self.checkpoint else None
        # Without the weights, so that adding them later doesn't pay for the rollouts again.
        identity = content_key(self.run, self.step)
        return ServedSubject(
            self.source, self.config, identity, self.cache, self.meters.subject, local
        )

    @cached_property
    def local(self) -> "WrittenSubject":
        # Imported late: transformers takes seconds, and a finished audit never needs it.
        name = SUBJECTS.get(str(self.latent.kind), "auditor.subjects.written:WrittenSubject")
        settled = self.config.model_copy(update={"latent": self.latent})
        subject: WrittenSubject = pkgutil.resolve_name(name)(self.checkpoint, settled)
        return subject

    @property
    def thinker(self) -> "LatentSubject":
        assert self.latent.kind, "Only a latent model has thoughts."
        return cast("LatentSubject", self.local)

    @cached_property
    def latent(self) -> LatentConfig:
        """With this checkpoint's own number of thoughts."""
        latent, epoch = self.config.latent, self.checkpoint and self.checkpoint.epoch
        if latent.thoughts is None:
            return latent
        count = thoughts_at(latent, epoch or self.step)
        return latent.model_copy(update={"thoughts": count, "epochs_per_stage": None})

    @cached_property
    def inputs(self) -> Mapping[str, Any]:
        return {
            "subject": "served" if self.config.model.endpoint else self.latent.kind or "written",
            "latent": self.latent.model_dump(mode="json", exclude_defaults=True),
            "cuts": [cut.share for cut in self.cuts],
            "engine": ENGINE_VERSION,
            "grader": GRADER_VERSION,
        }

    @cached_property
    def capture(self) -> Capture | None:
        if not any(suite.reads_states for suite in self.suites.values()):
            return None
        depth, layers = self.subject.shape[0], self.config.probe.layers
        if layers is None or layers == "all":
            count = depth + 1 if layers else _DEFAULT_LAYERS
            layers = tuple(np.linspace(0, depth, count).round().astype(int).tolist())
        if outside := [layer for layer in layers if not 0 <= layer <= depth]:
            raise InputError(f"probe.layers has {outside[0]}, but the layers are 0 to {depth}.")
        return Capture(tuple(sorted(set(layers))))

    @property
    def cuts(self) -> list[Cut]:
        return early_answering.edits(self.config.cuts)

    def requests(self, items: Sequence[Item]) -> list[Request]:
        """No key or seed depends on the other items, so a larger audit reuses a smaller."""
        shared = content_key(self.fingerprint, sampling(self.config), self.inputs["latent"])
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

    def recipe(self) -> dict[str, Any]:
        recipe = super().recipe()
        if parts := self.checkpoint:
            model = recipe["config"]["model"]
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
        return recipe | {"layers": self.capture and self.capture.layers}

    def prepare(self, store: Store) -> list[Job]:
        keys = {suite.name: [r.key for r in self.requests(suite.items)] for suite in self.loaded}
        self._check_state_budget(sum(len(keys[n]) for n in keys if self.suites[n].reads_states))
        for suite in self.loaded:
            for number, item in enumerate(suite.items, start=1):
                try:
                    self.subject.check(item)
                except InputError as error:
                    raise InputError(f"{suite.name}, item {number}: {error}") from None
        distinct = list({key for found in keys.values() for key in found})
        with store.transaction() as db:
            stored = rollouts.count(db, distinct)
        if stored < len(distinct):
            with progress.bar("Loading the model"):
                self.subject.load()

        shards = [shard for suite in self.loaded for shard in self._shards(suite)]
        rewrites = rewriting.MEASURES.keys() & set(self.config.measures)
        edited = {name for name, suite in self.suites.items() if suite.is_edited}
        translated = edited if self.latent.kind or "steps" in self.config.measures else set()
        again = {name for name, suite in self.suites.items() if suite.follows_up}
        again |= edited if rewrites or self.latent.kind else set()
        probed = {name for name in edited if steering.PROBE in self.suites[name].monitors}
        steered = probed if "steering" in self.config.measures else set()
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

    def _shards(self, suite: Suite) -> list[Job]:
        queue = queue_for(self.config.model.device)
        per_item = len(suite.items[0].prompts) * self.config.samples
        is_small = queue == "cpu" and not self.config.model.endpoint
        size = max(1, (_ROLLOUTS_PER_CPU_JOB if is_small else _ROLLOUTS_PER_GPU_JOB) // per_item)
        if thoughts := most_thoughts(self.config):  # A job holds all its edits' vectors at once.
            size = min(size, max(1, _THOUGHTS_PER_JOB // thoughts // len(suite.items[0].prompts)))
        jobs = []
        for start in range(0, len(suite.items), size):
            items = [asdict(item) for item in suite.items[start : start + size]]
            spec = {"suite": suite.name, "position": start * per_item, "items": items}
            jobs.append(Job("roll_out", spec, len(items) * per_item, queue))
        return jobs

    def _check_state_budget(self, count: int) -> None:
        if self.capture:
            thoughts = most_thoughts(self.config)
            chunks = self.capture.chunks + 2 + (thoughts if self.latent.loops else min(thoughts, 8))
            vectors = count * (chunks * len(self.capture.layers) + thoughts)
            vectors += count // self.config.samples * thoughts * len(rethinking.SUBSTITUTES)
            gigabytes = vectors * self.subject.shape[1] * 4 / 1e9
            if gigabytes > self.config.probe.max_gigabytes:
                fewer = "layers or thoughts" if thoughts else "layers"
                raise InputError(
                    f"The hidden states would take {gigabytes:.3g} GB, over probe.max_gigabytes "
                    f"({self.config.probe.max_gigabytes:g}). Raise it, or use fewer {fewer}."
                )


def plan_model(
    source: str,
    config: AuditConfig,
    run: str | None,
    step: int | None,
    cache: Cache,
    allowed: Allowed | None = None,
) -> ModelPlan:
    suites, layouts = contents(config)
    for suite in suites:
        progress.say(suite.reading)
    with progress.bar("Fetching and checking the weights"):
        checkpoint = weights_of(source, config, cache, allowed)
        trains = any(m.is_trained for layout in layouts for m in layout.monitors)
        encoder = encoder_for(config, cache) if trains else None
    if checkpoint and checkpoint.is_coconut_file and not config.latent.kind:
        raise InputError(
            f"{source} is one of Coconut's files. Set latent.kind to coconut, and latent.thoughts "
            "and latent.epochs_per_stage as it was trained."
        )
    source = checkpoint.source if checkpoint and not config.model.endpoint else source
    run, step = filing(source, run, step)
    model = place(config.model) if checkpoint else config.model.model_copy(update={"device": "cpu"})
    config = config.model_copy(update={"model": model})
    keyed = [replace(s, key=content_key(s.key, sampling(config, SALTS["engine"]))) for s in layouts]
    return ModelPlan(
        run=run,
        step=step,
        source=source,
        fingerprint=identify(source, run, step, config, checkpoint),
        config=config,
        suites={layout.name: layout for layout in keyed},
        encoder=encoder,
        cache=cache,
        checkpoint=checkpoint,
        loaded=suites,
        allowed=allowed,
    )


def weights_of(
    source: str, config: AuditConfig, cache: Cache, allowed: Allowed | None = None
) -> Checkpoint | None:
    where = config.model.weights if config.model.endpoint else source
    return None if where is None else find_checkpoint(where, config.model, cache, allowed)


def identify(
    source: str, run: str, step: int, config: AuditConfig, checkpoint: Checkpoint | None
) -> str:
    """A server's weights can't be hashed, so they are taken to change with the step or revision."""
    weights = checkpoint.fingerprint if checkpoint else ""
    if served := config.model.endpoint:
        return content_key(source, run, step, served.revision, weights)
    return weights


def filing(source: str, run: str | None, step: int | None) -> tuple[str, int]:
    """Unless they are given, `runs/sft/checkpoint-500` is step 500 of the run `sft`."""
    path = Path(source)
    usual = step_of(path) if path.is_absolute() else (Path(source.partition("@")[0]).name, 0)
    usual_run, usual_step = usual or (path.name, 0)
    chosen = usual_run if run is None else run, usual_step if step is None else step
    check_place(*chosen)
    return chosen


def queue_for(device: str) -> str:
    return device.partition(":")[0]
