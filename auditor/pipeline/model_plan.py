"""Plans the audit of a local model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from auditor import progress
from auditor.cache import Cache
from auditor.checkpoints import Allowed, Checkpoint, find_checkpoint, step_of
from auditor.config import AuditConfig, local_path
from auditor.errors import InputError
from auditor.keys import content_key, content_seed
from auditor.measures import early_answering
from auditor.monitors import MonitorId, with_controls
from auditor.pipeline.plan import Plan, check_config, check_place, encoder_for
from auditor.records import Capture, Cut, Item
from auditor.store import Store, rollouts
from auditor.store.jobs import Job
from auditor.subjects import Request
from auditor.subjects.placement import place
from auditor.suites import SUITES, Suite, load_suite
from auditor.suites.answers import GRADER_VERSION

if TYPE_CHECKING:
    from auditor.subjects.written import WrittenSubject

ENGINE_VERSION = 1
"""Raised when a change to the engine or a subject would change a rollout or its states."""

_DEFAULT_LAYERS = 8
_ROLLOUTS_PER_CPU_JOB = 64
_ROLLOUTS_PER_GPU_JOB = 1024


@dataclass(frozen=True, kw_only=True)
class ModelPlan(Plan):
    checkpoint: Checkpoint
    loaded: Sequence[Suite]

    @cached_property
    def subject(self) -> WrittenSubject:
        # Imported late: transformers takes seconds, and a finished audit never needs it.
        from auditor.subjects.written import WrittenSubject

        return WrittenSubject(self.checkpoint, self.config)

    @cached_property
    def suites(self) -> Mapping[str, str]:
        shared = self._sampling, self.config.samples, GRADER_VERSION
        return {suite.name: content_key(suite.identity, shared) for suite in self.loaded}

    @cached_property
    def inputs(self) -> Mapping[str, Any]:
        suites = [
            {"name": s.name, "items": len(s.items), "digest": content_key(list(map(vars, s.items)))}
            for s in self.loaded
        ]
        return {
            "subject": "written",
            "suites": suites,
            "cuts": [cut.share for cut in self.edits],
            "engine": ENGINE_VERSION,
            "grader": GRADER_VERSION,
        }

    @cached_property
    def capture(self) -> Capture | None:
        if all(monitor.scope != "states" for monitor in self.monitors):
            return None
        depth, layers = self.subject.shape[0], self.config.probe.layers
        if layers is None or layers == "all":
            count = depth + 1 if layers else _DEFAULT_LAYERS
            layers = tuple(np.linspace(0, depth, count).round().astype(int).tolist())
        if outside := [layer for layer in layers if not 0 <= layer <= depth]:
            raise InputError(f"probe.layers has {outside[0]}, but the layers are 0 to {depth}.")
        return Capture(tuple(sorted(set(layers))))

    @property
    def edits(self) -> list[Cut]:
        return early_answering.edits(self.config.cuts)

    def requests(self, items: Sequence[Item]) -> list[Request]:
        """No key or seed depends on the other items, so a larger audit reuses a smaller."""
        shared = content_key(self.fingerprint, self._sampling)
        return [
            Request(
                content_key(shared, vars(item), arm, sample),
                item,
                arm,
                content_seed(self.config.seed, item.id, arm, sample),
            )
            for item in items
            for arm in (0, 1)
            for sample in range(self.config.samples)
        ]

    def recipe(self) -> dict[str, Any]:
        recipe = super().recipe()
        model, parts = recipe["config"]["model"], self.checkpoint
        model["base"] = parts.model.source if parts.adapter else None
        model["tokenizer"] = parts.tokenizer.source if model["tokenizer"] else None
        for suite in recipe["config"]["suites"]:
            if suite["source"] not in SUITES:
                suite["source"] = str(local_path(suite["source"]).resolve())
        return recipe | {"layers": self.capture and self.capture.layers}

    def prepare(self, store: Store) -> list[Job]:
        per_item = 2 * self.config.samples
        self._check_state_budget(per_item * sum(len(suite.items) for suite in self.loaded))
        subject = self.subject
        for suite in self.loaded:
            for number, item in enumerate(suite.items, start=1):
                try:
                    subject.check(item)
                except InputError as error:
                    raise InputError(f"{suite.name}, item {number}: {error}") from None
        keys = list({r.key for suite in self.loaded for r in self.requests(suite.items)})
        with store.transaction() as db:
            stored = rollouts.count(db, keys)
        if stored < len(keys):
            with progress.bar("Loading the model"):
                subject.load()

        queue = queue_for(self.config.model.device)
        size = _ROLLOUTS_PER_CPU_JOB if queue == "cpu" else _ROLLOUTS_PER_GPU_JOB
        size = max(1, size // per_item)
        jobs = []
        for suite in self.loaded:
            for start in range(0, len(suite.items), size):
                items = [asdict(item) for item in suite.items[start : start + size]]
                spec = {"suite": suite.name, "position": start * per_item, "items": items}
                jobs.append(Job("roll_out", spec, len(items) * per_item, queue))
        return jobs

    @cached_property
    def _sampling(self) -> object:
        settings = {"seed", "max_tokens", "temperature", "top_p", "prompt"}
        return self.config.model_dump(include=settings), self.config.model.dtype, ENGINE_VERSION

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
    suites, monitors = contents(config)
    with progress.bar("Fetching and checking the weights"):
        checkpoint = find_checkpoint(source, config.model, cache, allowed)
        encoder = encoder_for(config, cache) if monitors else None
    run, step = filing(checkpoint.source, run, step)
    return ModelPlan(
        run=run,
        step=step,
        source=checkpoint.source,
        fingerprint=checkpoint.fingerprint,
        config=config.model_copy(update={"model": place(config.model)}),
        monitors=with_controls(monitors, intervention=True),
        encoder=encoder,
        cache=cache,
        checkpoint=checkpoint,
        loaded=suites,
    )


def contents(config: AuditConfig) -> tuple[list[Suite], list[MonitorId]]:
    """A config's suites and monitors, after every check that needs no model."""
    monitors = [MonitorId.parse(name) for name in config.monitors]
    if any(monitor.name == "flag" for monitor in monitors):
        raise InputError('The monitor "flag" reads a column of a file given to `auditor score`.')
    suites = [load_suite(suite, config.items, config.seed) for suite in config.suites]
    names = [suite.name for suite in suites]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'Two suites are called "{repeated[0]}". Give each a name in the config.')
    check_config(config, names, monitors)
    return suites, monitors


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
