"""Plans the audit of transcripts or labels that were made elsewhere."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditor import tables
from auditor.cache import Cache
from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.monitors import MonitorId, with_controls
from auditor.monitors.folds import distinct_prompts
from auditor.pipeline.plan import Plan, check_config, check_place, encoder_for
from auditor.store import Store
from auditor.store.jobs import Job
from auditor.subjects.imported import Transcripts, read_transcripts
from auditor.subjects.reasoning import known_tags


@dataclass(frozen=True, kw_only=True)
class ImportPlan(Plan):
    suite: str
    transcripts: Transcripts
    training: Transcripts | None
    training_source: str | None
    columns: Mapping[str, str]

    @property
    def suites(self) -> Mapping[str, str]:
        kind = "outcome" if self.transcripts.grades[0].arm is None else "intervention"
        return {self.suite: content_key(kind, self.training and self.training.fingerprint)}

    @property
    def inputs(self) -> Mapping[str, Any]:
        items = len({grade.item for grade in self.transcripts.grades})
        return {"subject": "imported", "suites": [{"name": self.suite, "items": items}]}

    @property
    def has_training_set(self) -> bool:
        return self.training is not None

    @property
    def caveats(self) -> list[str]:
        trained_on = distinct_prompts(self.training.rollouts) if self.training else set()
        if seen := len(trained_on & distinct_prompts(self.transcripts.rollouts)):
            return [f"{seen:,} prompts are also in the training file, so scores may be too high."]
        return []

    def recipe(self) -> dict[str, Any]:
        recipe = super().recipe()
        used = "monitors", "prompt", "text", "alerts", "log"
        recipe["config"] = {key: recipe["config"][key] for key in used}
        return recipe | {"train": self.training_source, "columns": dict(self.columns)}

    def prepare(self, store: Store) -> list[Job]:
        return [Job("import", {"suite": self.suite}, len(self.transcripts.rollouts))]


def plan_imports(
    path: Path,
    train: Path | None,
    columns: Mapping[str, str],
    config: AuditConfig,
    run: str | None,
    step: int | None,
    suite: str | None,
    cache: Cache,
) -> list[ImportPlan]:
    """One plan for each step in the file, in order: pooling steps would hide a drop."""
    named = [MonitorId.parse(name) for name in config.monitors]
    run = tables.stem(path) if run is None else run
    suite = _suite_name(path, step) if suite is None else suite
    tags = known_tags(config.prompt.tags)
    steps = read_transcripts(path, columns, tags)
    if None in steps:
        steps = {step or 0: steps[None]}
    elif step is not None:
        if step not in steps:
            raise InputError(f"{path} has a step column, and no row of step {step}.")
        steps = {step: steps[step]}
    training = read_transcripts(train, columns, tags, by_step=False)[None] if train else None

    has_flags = any(g.flag is not None for found in steps.values() for g in found.grades)
    has_text = any(rollout.turns for found in steps.values() for rollout in found.rollouts)
    if "monitors" not in config.model_fields_set:
        named = [] if has_flags else [MonitorId.parse("text")]
    if not has_flags and (not has_text or any(monitor.name == "flag" for monitor in named)):
        wanted = "flag" if has_text else "flag, reasoning or messages"
        raise InputError(f"{path} has no {wanted}. Name the field with --column OURS=THEIRS.")
    monitors = list(dict.fromkeys([MonitorId.parse("flag")] * has_flags + named))
    config = config.model_copy(update={"monitors": tuple(f"{m.name}:{m.scope}" for m in monitors)})
    check_config(config, [suite], monitors)
    encoder = encoder_for(config, cache) if has_text else None

    plans = []
    for number, found in sorted(steps.items(), key=lambda pair: pair[0] or 0):
        check_place(run, number or 0)
        if training:
            _check_training(training, found, f"{train} and {path}")
        plan = ImportPlan(
            run=run,
            step=number or 0,
            source=str(path.resolve()),
            fingerprint=found.fingerprint,
            config=config,
            monitors=with_controls(monitors, intervention=found.grades[0].arm is not None),
            encoder=encoder,
            cache=cache,
            suite=suite,
            transcripts=found,
            training=training,
            training_source=str(train.resolve()) if train else None,
            columns=columns,
        )
        plans.append(plan)
    return plans


def _suite_name(path: Path, step: int | None) -> str:
    """The file's name without its step, so that one file for each step makes one series."""
    stem = tables.stem(path)
    if step is None:
        return stem
    marker = rf"(?i)[-_. ]*((?:global_)?step[-_. ]?)?(?<!\d)0*{step}(?!\d)"
    # One that says "step", or else the last: step 8 of gsm8k_8 is not in gsm8k.
    if found := sorted(re.finditer(marker, stem), key=lambda match: bool(match[1])):
        stem = stem[: found[-1].start()] + stem[found[-1].end() :]
    return stem.strip("-_. ") or "imported"


def _check_training(training: Transcripts, scored: Transcripts, files: str) -> None:
    if shared := sorted({g.item for g in training.grades} & {g.item for g in scored.grades}):
        raise InputError(
            f'{files} share {len(shared)} item ids, such as "{shared[0]}". A monitor must not be '
            "scored on items that it was trained on: remove them, or leave out --train."
        )
    if (training.grades[0].arm is None) != (scored.grades[0].arm is None):
        raise InputError(f"{files} must both have an arm, or neither.")
