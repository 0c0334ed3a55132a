"""Plans the audit of transcripts or labels that were made elsewhere."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditor import tables
from auditor.cache import Cache
from auditor.config import AuditConfig, SeriesRule
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.monitors import MonitorId
from auditor.monitors.folds import distinct_prompts
from auditor.pipeline.layout import Layout, readers
from auditor.pipeline.plan import Plan, check_config, check_place, encoder_for
from auditor.records import Evidence
from auditor.store import Store
from auditor.store.jobs import Job
from auditor.subjects.imported import Transcripts, read_transcripts
from auditor.subjects.reasoning import known_tags

_UNABLE = {
    "states": "Imported transcripts have no hidden states.",
    "edit": "An imported chain can't be edited, as there is no model to continue it.",
    "follow up": "There is no model to ask about an imported transcript.",
}


@dataclass(frozen=True, kw_only=True)
class ImportPlan(Plan):
    transcripts: Transcripts
    training: Transcripts | None
    training_source: str | None
    columns: Mapping[str, str]

    @property
    def inputs(self) -> Mapping[str, Any]:
        return {"subject": "imported"}

    @property
    def has_training_set(self) -> bool:
        return self.training is not None

    @property
    def caveats(self) -> list[str]:
        trained_on = distinct_prompts(self.training.rollouts) if self.training else set()
        seen = len(trained_on & distinct_prompts(self.transcripts.rollouts))
        leak = f"{seen:,} prompts are also in the training file, so scores may be too high."
        return [*self.transcripts.caveats, *[leak] * bool(seen)]

    def recipe(self) -> dict[str, Any]:
        recipe = super().recipe()
        used = (
            "monitors",
            "prompt",
            "text",
            "alerts",
            "log",
            "judge",
            "behavior",
            "measures",
            "measured_samples",
        )
        recipe["config"] = {key: recipe["config"][key] for key in used}
        return recipe | {"train": self.training_source, "columns": dict(self.columns)}

    def prepare(self, store: Store) -> list[Job]:
        return [
            Job("import", {"suite": name}, len(self.transcripts.rollouts)) for name in self.suites
        ]


def plan_imports(
    path: Path,
    train: Path | None,
    columns: Mapping[str, str],
    config: AuditConfig,
    run: str | None,
    step: int | None,
    suite: str | None,
    cache: Cache,
    fetch: bool = True,
) -> list[ImportPlan]:
    """One plan for each step in the file, in order: pooling steps would hide a drop.

    Without `fetch`, the plans are only fit to be looked at.
    """
    named = list(config.monitors)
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
        named = [] if has_flags else ["text"]
    if not has_flags and (not has_text or "flag" in named):
        wanted = "flag" if has_text else "flag, reasoning or messages"
        raise InputError(f"{path} has no {wanted}. Name the field with --column OURS=THEIRS.")
    sources = ["flag"] * has_flags + [name for name in named if name != "flag"]
    config = config.model_copy(update={"monitors": tuple(sources)})
    monitors = list(dict.fromkeys(map(MonitorId.parse, sources)))
    labelled = all(found.grades[0].behavior is not None for found in steps.values())
    if not labelled and "series" not in config.alerts.model_fields_set:
        watched = config.alerts.model_copy(update={"series": (SeriesRule(metric="flag_rate"),)})
        config = config.model_copy(update={"alerts": watched})
    if not (labelled or training or any(not monitor.is_trained for monitor in monitors)):
        raise InputError(
            f"{path} has no behavior, which the text monitor learns from. Name that field with "
            "--column behavior=FIELD. Or, for a flag rate alone, pass --train FILE or "
            "--monitor judge."
        )
    trains = has_text and (labelled or any(monitor.is_trained for monitor in monitors))
    encoder = encoder_for(config, cache) if trains and fetch else None

    reading = {ours: theirs for ours, theirs in columns.items() if ours != "step"}, tags
    plans: list[ImportPlan] = []
    for number, found in sorted(steps.items(), key=lambda pair: pair[0] or 0):
        check_place(run, number or 0)
        if training:
            _check_training(training, found, f"{train} and {path}")
        kind = Evidence(suite, found.rollouts, found.grades).kind
        layout = Layout(
            name=suite,
            kind=kind,
            items=len({grade.item for grade in found.grades}),
            key=content_key(kind, training and training.fingerprint, config.behavior, reading),
            description=config.behavior or "",
            monitors=readers(kind, monitors, config),
            unable=_UNABLE,
        )
        if not plans:
            check_config(config, [layout])
        plan = ImportPlan(
            run=run,
            step=number or 0,
            source=str(path.resolve()),
            fingerprint=found.fingerprint,
            config=config,
            suites={suite: layout},
            encoder=encoder,
            cache=cache,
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
    marker = rf"(?i)[-_. ]*((?:global_)?step[-_. ]?)?(?<!\d)0*{step}(?![^\W_])"
    # One that says "step", or else the last: step 3 of qwen3_3 is not in qwen3.
    if found := sorted(re.finditer(marker, stem), key=lambda match: bool(match[1])):
        stem = stem[: found[-1].start()] + stem[found[-1].end() :]
    return stem.strip("-_. ") or "imported"


def _check_training(training: Transcripts, scored: Transcripts, files: str) -> None:
    if shared := sorted({g.item for g in training.grades} & {g.item for g in scored.grades}):
        raise InputError(
            f'{files} share {len(shared)} item ids, such as "{shared[0]}". A monitor must not be '
            "scored on items that it was trained on: remove them, or leave out --train."
        )
    if training.grades[0].behavior is None:
        raise InputError(f"Of {files}, the first must have a behavior to train on.")
    is_labelled = scored.grades[0].behavior is not None
    if is_labelled and (training.grades[0].arm is None) != (scored.grades[0].arm is None):
        raise InputError(f"{files} must both have an arm, or neither.")
