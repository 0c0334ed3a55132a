"""Transcripts or labels that were made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from auditor.backends.backend import Backend, check_place, readers
from auditor.backends.terms import Terms
from auditor.core import plugins
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig, SeriesRule
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.core.recipe import Layout, Recipe
from auditor.core.records import Evidence
from auditor.measures.legibility import LEGIBILITY
from auditor.measures.monitorability import FLAG_RATE
from auditor.measures.properties import READS_REASONING
from auditor.monitors.folds import distinct_prompts
from auditor.monitors.registry import MonitorId, label, split_scope
from auditor.outputs.parser import Markup
from auditor.sources.extents import Extent, stamp_of
from auditor.sources.formats import SOURCES
from auditor.sources.importer import Transcripts
from auditor.sources.precedent import Precedent
from auditor.sources.reader import Reader
from auditor.sources.rewards import rewards_key
from auditor.store import Store
from auditor.store.jobs import Job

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
        imports = recipe.config.get("imports", {})
        if source := imports.get("source"):
            words += ["--source", source]
        if isinstance(rewards := imports.get("rewards"), list):  # Weights are in the config.
            words += [word for name in rewards for word in ("--reward", name)]
        for ours, theirs in recipe.columns.items():
            words += ["--column", f"{ours}={theirs}"]
        return words

    @classmethod
    def must_say(cls, recipe: Recipe) -> list[str]:
        """Left unsaid, a log chooses these by what it holds."""
        said = ["monitors"]
        if all(monitor.startswith("flag") for monitor in recipe.config.get("monitors", ())):
            said.append("text.encoder")
        return [*said, "alerts.series"] if recipe.suites[0].kind == "unlabelled" else said

    @property
    def fingerprint(self) -> str:
        return self.transcripts.fingerprint

    @property
    def inputs(self) -> Mapping[str, Any]:
        rewards = rewards_key(self.transcripts.grades)
        return {"subject": "imported"} | ({"rewards": rewards} if rewards else {})

    @property
    def caveats(self) -> list[Note]:
        training = self.imports.training
        trained_on = distinct_prompts(training.rollouts) if training else set()
        seen = len(trained_on & distinct_prompts(self.transcripts.rollouts))
        leak = f"{seen:,} prompts are also in the training file, so scores may be too high."
        return [*self.transcripts.caveats, *([Note("caveat", leak)] if seen else [])]

    def record(self, config: dict[str, Any]) -> dict[str, Any]:
        train, found = self.imports.train, self.transcripts
        own = {"log_format": found.reading.source.label} if self.imports.own(found) else {}
        return own | {
            "config": {key: config[key] for key in _USED},
            "train": str(train.resolve()) if train else None,
            "columns": self.config.imports.columns,
            "precedent": found.precedent.model_dump(mode="json", exclude_defaults=True),
        }

    def jobs(self, store: Store) -> list[Job]:
        return [
            Job("import", {"suite": name}, len(self.transcripts.rollouts)) for name in self.suites
        ]


@dataclass(frozen=True)
class Imports:
    """How a log is to be read and scored. Nothing is read until it is needed."""

    config: AuditConfig
    train: Path | None = None

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.config.imports, Markup.of(self.config.prompt.tags))

    @cached_property
    def training(self) -> Transcripts | None:
        reader = Reader(self.config.imports, self.reader.tags)
        return reader.read_whole(self.train) if self.train else None

    def own(self, found: Transcripts) -> list[object]:
        """What identifies a user's source. The built-in ones read a run's files alike."""
        if not (name := self.config.imports.source) or name in SOURCES:
            return []
        return [name.rpartition(":")[2], found.reading.source.version, plugins.code_of(name)]

    def monitors(self, found: Transcripts) -> list[str]:
        """Those that were named, or else `text` for a log that has no flags of its own."""
        if "monitors" in self.config.model_fields_set:
            return list(self.config.monitors)
        return [] if found.precedent.has_flags else ["text"]

    def unread(self, found: Transcripts) -> InputError | None:
        """Why a step can't be scored, if the chain is to be read and may have been missed."""
        ours = (m for m in map(MonitorId.parse, self.monitors(found)) if not m.is_imported)
        is_rated = LEGIBILITY.name in self.config.measures
        if not (is_rated or any(monitor.scope in READS_REASONING for monitor in ours)):
            return None
        files = filter(None, [found, self.training])
        faults = (file.reading.fault(self.config.imports.ignore) for file in files)
        return next(filter(None, faults), None)

    def precedent_in(self, recipe: Recipe) -> Precedent | None:
        """None unless it is of a log that was read with these options."""
        if recipe.precedent is None or _options(recipe.settings) != _options(self.config):
            return None
        return Precedent.model_validate(recipe.precedent)

    def backend(
        self, found: Transcripts, extent: Extent, run: str, suite: str, cache: Cache
    ) -> ImportedBackend:
        path, training, step = extent.path, self.training, extent.step or 0
        if fault := self.unread(found):
            raise fault
        check_place(run, step)
        if training:
            _check_training(training, found, f"{self.train} and {path}")
        config = self._config_for(found, path)
        monitors = list(dict.fromkeys(map(MonitorId.parse, config.monitors)))
        is_labelled = found.grades[0].behavior is not None
        if not (is_labelled or training or any(not monitor.is_trained for monitor in monitors)):
            raise InputError(
                f"{path} has no behavior, which the text monitor learns from. Name that field with "
                "--column behavior=FIELD. Or, for a flag rate alone, pass --train FILE or "
                "--monitor judge."
            )
        columns = {ours: name for ours, name in config.imports.columns.items() if ours != "step"}
        reading = columns, (config.prompt.tags,) if config.prompt.tags else _NO_TAGS_NAMED
        kind = Evidence(suite, found.rollouts, found.grades).kind
        layout = Layout(
            name=suite,
            kind=kind,
            items=len({grade.item for grade in found.grades}),
            key=content_key(
                kind, training and training.fingerprint, config.behavior, reading, *self.own(found)
            ),
            description=config.behavior or "",
            monitors=tuple(m for m in readers(kind, monitors, config) if m != _PLANTED_FLAG),
            unable=_UNABLE,
        )
        backend = ImportedBackend(str(path.resolve()), config, cache, run, step)
        backend.imports, backend.transcripts = self, found
        learns = is_labelled or any(monitor.is_trained for monitor in monitors)
        backend.needs_encoder = found.precedent.has_text and learns
        backend.settle((), [layout])
        return backend

    def _config_for(self, found: Transcripts, path: Path) -> AuditConfig:
        """With the monitors that the step has, and what can be watched of them."""
        config, shown, named = self.config, found.precedent, self.monitors(found)
        flags = [source for source in named if split_scope(source)[0] == "flag"]
        if not shown.has_flags and (not shown.has_text or flags):
            wanted = "flag" if shown.has_text else "flag, reasoning or messages"
            raise InputError(f"{path} has no {wanted}. Name the field with --column OURS=THEIRS.")
        sources = [source for source in named if source not in flags]
        if shown.has_flags:
            sources.insert(0, _one_flag(flags))
        update: dict[str, object] = {"monitors": tuple(sources)}
        is_only_flagged = shown.has_flags and len(sources) == 1
        if is_only_flagged and "encoder" not in config.text.model_fields_set:
            # Only the controls would use it, and it takes far longer than all the rest.
            update["text"] = config.text.model_copy(update={"encoder": None})
        if found.grades[0].behavior is None and "series" not in config.alerts.model_fields_set:
            rate = SeriesRule(metric=FLAG_RATE.name)
            update["alerts"] = config.alerts.model_copy(update={"series": (rate,)})
        return config.model_copy(update=update)


def reread(recipe: Recipe, step: int) -> Transcripts | None:
    """A stored audit's step, as its log has it now. None if that can't be read."""
    path = Path(recipe.source)
    try:
        reader, extents = _scanned(path, stamp_of(path), recipe.settings.model_dump_json())
        own = [extent for extent in extents if extent.step == step or not extent.by_column]
        precedent = Precedent.model_validate(recipe.precedent or {})
        return reader.read(own[0], precedent, quietly=True) if own else None
    except (InputError, OSError):
        return None


@lru_cache(maxsize=1)
def _scanned(path: Path, stamp: str, config: str) -> tuple[Reader, list[Extent]]:
    """One file's steps are asked for in turn."""
    reader = Imports(AuditConfig.model_validate_json(config)).reader
    return reader, reader.scan(path).extents


def _options(config: AuditConfig) -> object:
    return config.imports.columns, config.imports.ignore, config.imports.source, config.prompt.tags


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
