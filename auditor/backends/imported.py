"""Transcripts or labels that were made elsewhere."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from auditor.backends.backend import Backend, check_place, readers
from auditor.backends.terms import Terms
from auditor.core import plugins
from auditor.core.config import AuditConfig, SeriesRule
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.core.recipe import Layout, Recipe
from auditor.core.records import Evidence
from auditor.core.settings import Settings
from auditor.measures.legibility import LEGIBILITY
from auditor.measures.monitorability import FLAG_RATE
from auditor.measures.properties import READS_REASONING
from auditor.monitors.folds import distinct_prompts
from auditor.monitors.registry import MonitorId, label, split_scope
from auditor.outputs.parser import Markup
from auditor.sources.formats import SOURCES
from auditor.sources.importer import Transcripts, read_transcripts
from auditor.sources.names import Filed, Name, run_of, suite_of
from auditor.store import Store, audit_list
from auditor.store.jobs import Job

log = logging.getLogger(__name__)

_NO_TAGS_NAMED = (
    *((f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "reasoning")),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
)
"""Only ever hashed, into the key of every stored log. To change it would end each run's series."""
_UNABLE = {
    "states": "Imported transcripts have no hidden states.",
    "edit": "An imported chain can't be edited, as there is no model to continue it.",
    "follow up": "There is no model to ask about an imported transcript.",
}
_PLANTED_FLAG = MonitorId("planted", "flag")
"""The check that can't be run: a log's own monitor isn't here to read a planted admission."""
_USED = (
    *("monitors", "prompt", "imports", "text", "alerts", "log"),
    *("judge", "behavior", "measures", "measured_samples"),
)
_UNCHECKED = "The transcripts and labels were made elsewhere, and are taken as they came."


class ImportedBackend(Backend):
    """One step of a log."""

    shaped_by = ("subject", "kind", "behavior", "prompt.tags", "columns", "train", "log_format")
    has_model = False
    terms = Terms(own_limits={"Imported data": _UNCHECKED})
    imports: "Imports"
    transcripts: Transcripts
    needs_encoder = False

    @classmethod
    def command(cls, recipe: Recipe) -> list[str]:
        words = ["score", recipe.source, "--suite", recipe.suites[0].name]
        if recipe.train:
            words += ["--train", recipe.train]
        # Not `settings`: a published recipe has withheld values, which are no valid config.
        if source := recipe.config.get("imports", {}).get("source"):
            words += ["--source", source]
        for ours, theirs in recipe.columns.items():
            words += ["--column", f"{ours}={theirs}"]
        return words

    @property
    def fingerprint(self) -> str:
        return self.transcripts.fingerprint

    @property
    def inputs(self) -> Mapping[str, Any]:
        return {"subject": "imported"}

    @property
    def caveats(self) -> list[Note]:
        training = self.imports.training
        trained_on = distinct_prompts(training.rollouts) if training else set()
        seen = len(trained_on & distinct_prompts(self.transcripts.rollouts))
        leak = f"{seen:,} prompts are also in the training file, so scores may be too high."
        return [*self.transcripts.caveats, *([Note("caveat", leak)] if seen else [])]

    def record(self, config: dict[str, Any]) -> dict[str, Any]:
        train = self.imports.train
        own = {"log_format": self.transcripts.reading.source.label} if self.imports.own else {}
        return own | {
            "config": {key: config[key] for key in _USED},
            "train": str(train.resolve()) if train else None,
            "columns": self.config.imports.columns,
        }

    def jobs(self, store: Store) -> list[Job]:
        return [
            Job("import", {"suite": name}, len(self.transcripts.rollouts)) for name in self.suites
        ]


@dataclass(frozen=True)
class Imports:
    """A log and any training file, as they were read."""

    path: Path
    steps: Mapping[int | None, Transcripts]
    train: Path | None
    training: Transcripts | None
    config: AuditConfig

    @classmethod
    def read(cls, path: Path, train: Path | None, config: AuditConfig) -> "Imports":
        columns, tags = config.imports.columns, Markup.of(config.prompt.tags)
        ignored, source = config.imports.ignore, config.imports.source
        read = partial(read_transcripts, columns=columns, tags=tags, ignored=ignored, source=source)
        steps, training = read(path), read(train, by_step=False)[None] if train else None
        return cls(path, steps, train, training, config)

    @cached_property
    def own(self) -> list[object]:
        """What identifies a user's source. The built-in ones read a run's files alike."""
        if not (name := self.config.imports.source) or name in SOURCES:
            return []
        version = next(iter(self.steps.values())).reading.source.version
        return [name.rpartition(":")[2], version, plugins.code_of(name)]

    @cached_property
    def has_flags(self) -> bool:
        return any(g.flag is not None for found in self.steps.values() for g in found.grades)

    @property
    def monitors(self) -> list[str]:
        """Those that were named, or else `text` for a log that has no flags of its own."""
        if "monitors" in self.config.model_fields_set:
            return list(self.config.monitors)
        return [] if self.has_flags else ["text"]

    @property
    def unread(self) -> InputError | None:
        """Why they can't be scored, if the chain is to be read and may have been missed."""
        ours = (m for m in map(MonitorId.parse, self.monitors) if not m.is_imported)
        is_rated = LEGIBILITY.name in self.config.measures
        if not (is_rated or any(monitor.scope in READS_REASONING for monitor in ours)):
            return None
        files = filter(None, [next(iter(self.steps.values())), self.training])
        faults = (file.reading.fault(self.config.imports.ignore) for file in files)
        return next(filter(None, faults), None)


def steps_of(
    imports: Imports, run: str | None, step: int | None, suite: str | None, settings: Settings
) -> list[ImportedBackend]:
    """One for each step in the file, in order: pooling steps would hide a drop."""
    path, steps, config = imports.path, imports.steps, imports.config
    train, training, columns = imports.train, imports.training, config.imports.columns
    name, cache = Name.of(path), settings.cache
    run = run_of(path) if run is None else run
    by_column = None not in steps
    if not by_column:
        steps = {name.step if step is None else step: steps[None]}
    elif step is not None:
        if step not in steps:
            raise InputError(f"{path} has a step column, and no row of step {step}.")
        steps = {step: steps[step]}
    numbers = sorted(number for number in steps if number is not None)
    for number in steps:
        check_place(run, number or 0)
    if suite is None:
        suite = _suite(settings, run, name, numbers, by_column)

    has_flags, named = imports.has_flags, imports.monitors
    has_text = any(rollout.turns for found in steps.values() for rollout in found.rollouts)
    flags = [source for source in named if split_scope(source)[0] == "flag"]
    if not has_flags and (not has_text or flags):
        wanted = "flag" if has_text else "flag, reasoning or messages"
        raise InputError(f"{path} has no {wanted}. Name the field with --column OURS=THEIRS.")
    sources = [source for source in named if source not in flags]
    if has_flags:
        sources.insert(0, _one_flag(flags))
    config = config.model_copy(update={"monitors": tuple(sources)})
    monitors = list(dict.fromkeys(map(MonitorId.parse, sources)))
    labelled = all(found.grades[0].behavior is not None for found in steps.values())
    if not labelled and "series" not in config.alerts.model_fields_set:
        watched = config.alerts.model_copy(update={"series": (SeriesRule(metric=FLAG_RATE.name),)})
        config = config.model_copy(update={"alerts": watched})
    if not (labelled or training or any(not monitor.is_trained for monitor in monitors)):
        raise InputError(
            f"{path} has no behavior, which the text monitor learns from. Name that field with "
            "--column behavior=FIELD. Or, for a flag rate alone, pass --train FILE or "
            "--monitor judge."
        )
    trains = has_text and (labelled or any(monitor.is_trained for monitor in monitors))

    keyed_tags = (config.prompt.tags,) if config.prompt.tags else _NO_TAGS_NAMED
    reading = {ours: theirs for ours, theirs in columns.items() if ours != "step"}, keyed_tags
    backends = []
    for number, found in sorted(steps.items(), key=lambda pair: pair[0] or 0):
        if training:
            _check_training(training, found, f"{train} and {path}")
        kind = Evidence(suite, found.rollouts, found.grades).kind
        layout = Layout(
            name=suite,
            kind=kind,
            items=len({grade.item for grade in found.grades}),
            key=content_key(
                kind, training and training.fingerprint, config.behavior, reading, *imports.own
            ),
            description=config.behavior or "",
            monitors=tuple(m for m in readers(kind, monitors, config) if m != _PLANTED_FLAG),
            unable=_UNABLE,
        )
        backend = ImportedBackend(str(path.resolve()), config, cache, run, number or 0)
        backend.imports, backend.transcripts, backend.needs_encoder = imports, found, trains
        backend.settle((), [layout])
        backends.append(backend)
    return backends


def _suite(settings: Settings, run: str, name: Name, steps: Sequence[int], by_column: bool) -> str:
    if not name.has_number:
        return name.stem
    try:
        store = Store(settings, create=False)
    except InputError:  # Nothing is stored yet. Any other fault is raised when the audit starts.
        return suite_of(name, steps, by_column, ())
    with store, store.transaction() as db:
        near = audit_list.around(db, run, steps[0] if steps else 0)
    filed = [Filed(Name.of(Path(n.source)), n.step, n.suite) for n in near]
    suite = suite_of(name, steps, by_column, filed)
    earlier = {f.name for f in filed if f.suite == suite}
    is_guess = suite != suite_of(name, steps, by_column, ())
    if is_guess and len(earlier) == 1 and name not in earlier:
        advice = "To keep it apart, pass --suite."
        log.warning('%s continues the suite "%s". %s', name.stem, suite, advice)
    return suite


def _one_flag(named: Sequence[str]) -> str:
    """A log has one column of flags, however many times it is named."""
    stated = sorted({label("flag", MonitorId.parse(source).scope) for source in named} - {"flag"})
    if len(stated) > 1:
        raise InputError(f"A log has one flag, so it can't be {' and '.join(stated)}. Name one.")
    return stated[0] if stated else "flag"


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
