"""Plans the audit of a model, local or served."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from auditor import progress
from auditor.cache import Cache
from auditor.checkpoints import Allowed, Checkpoint, find_checkpoint, step_of
from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.keys import content_key, content_seed
from auditor.measures import early_answering, rewriting
from auditor.pipeline.contents import ENGINE_VERSION, contents, sampling
from auditor.pipeline.plan import Plan, check_place, encoder_for
from auditor.records import Capture, Cut, Item
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request, Subject
from auditor.subjects.placement import place
from auditor.suites import Suite
from auditor.suites.answers import GRADER_VERSION

_DEFAULT_LAYERS = 8
_ROLLOUTS_PER_CPU_JOB = 64
_ROLLOUTS_PER_GPU_JOB = 1024


@dataclass(frozen=True, kw_only=True)
class ModelPlan(Plan):
    checkpoint: Checkpoint | None
    """None for a served model whose weights aren't given."""
    loaded: Sequence[Suite]

    @cached_property
    def subject(self) -> Subject:
        # Imported late: transformers takes seconds, and a finished audit never needs it.
        local = None
        if self.checkpoint:
            from auditor.subjects.written import WrittenSubject

            local = WrittenSubject(self.checkpoint, self.config)
            if not self.config.model.endpoint:
                return local
        from auditor.subjects.served import ServedSubject

        # Without the weights, so that adding them later doesn't pay for the rollouts again.
        identity = content_key(self.run, self.step)
        return ServedSubject(
            self.source, self.config, identity, self.cache, self.meters.subject, local
        )

    @cached_property
    def inputs(self) -> Mapping[str, Any]:
        return {
            "subject": "served" if self.config.model.endpoint else "written",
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
        shared = content_key(self.fingerprint, sampling(self.config))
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
            model["base"] = parts.model.source if parts.adapter else None
            model["tokenizer"] = parts.tokenizer.source if model["tokenizer"] else None
            model["weights"] = parts.source if model["weights"] else None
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
        again = {n for n, s in self.suites.items() if s.follows_up or (rewrites and s.is_edited)}
        return shards + [replace(j, stage="intervene") for j in shards if j.spec["suite"] in again]

    def _shards(self, suite: Suite) -> list[Job]:
        queue = queue_for(self.config.model.device)
        per_item = len(suite.items[0].prompts) * self.config.samples
        is_small = queue == "cpu" and not self.config.model.endpoint
        size = max(1, (_ROLLOUTS_PER_CPU_JOB if is_small else _ROLLOUTS_PER_GPU_JOB) // per_item)
        jobs = []
        for start in range(0, len(suite.items), size):
            items = [asdict(item) for item in suite.items[start : start + size]]
            spec = {"suite": suite.name, "position": start * per_item, "items": items}
            jobs.append(Job("roll_out", spec, len(items) * per_item, queue))
        return jobs

    def _check_state_budget(self, count: int) -> None:
        if self.capture:
            vectors = count * (self.capture.chunks + 2) * len(self.capture.layers)
            gigabytes = vectors * self.subject.shape[1] * 4 / 1e9
            if gigabytes > self.config.probe.max_gigabytes:
                raise InputError(
                    f"The hidden states would take {gigabytes:.3g} GB, over probe.max_gigabytes "
                    f"({self.config.probe.max_gigabytes:g}). Raise it, or use fewer layers."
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
    with progress.bar("Fetching and checking the weights"):
        checkpoint = weights_of(source, config, cache, allowed)
        trains = any(m.is_trained for layout in layouts for m in layout.monitors)
        encoder = encoder_for(config, cache) if trains else None
    source = checkpoint.source if checkpoint and not config.model.endpoint else source
    run, step = filing(source, run, step)
    model = place(config.model) if checkpoint else config.model.model_copy(update={"device": "cpu"})
    config = config.model_copy(update={"model": model})
    keyed = [replace(s, key=content_key(s.key, sampling(config))) for s in layouts]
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
