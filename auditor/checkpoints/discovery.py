"""Lists a training run's checkpoints, without ever writing among them."""

import os
from collections.abc import Collection
from pathlib import Path

from auditor.checkpoints import coconut, hub, layouts, trainer, uploads
from auditor.checkpoints.permissions import denial
from auditor.checkpoints.readiness import examine, examine_file
from auditor.checkpoints.revisions import hub_sightings
from auditor.checkpoints.sighting import Sighting
from auditor.core import buckets
from auditor.core.config import local_path
from auditor.core.errors import InputError, first_line


def discover(source: str, known: Collection[tuple[int, str]] = ()) -> list[Sighting]:
    """Every checkpoint of what `watch_source` returned, by step.

    The weights of a (step, signature) in `known` are not opened, so a fault in them is not
    reported again.
    """
    if buckets.is_url(source):
        return uploads.sightings(source, known)
    run = local_path(source)
    if "/" in source and hub.is_repository(source) and not os.path.isdir(run):  # noqa: PTH112
        return hub_sightings(source)
    found = _checkpoints(run.absolute())
    # Until its last files arrive, a Trainer's checkpoint looks like any other saved model.
    named = {step for step, (top, _) in found.items() if layouts.TRAINER_NAME.fullmatch(top.name)}
    traces = any(names & trainer.TRACES for step, (_, names) in found.items() if step in named)
    return [
        examine_file(step, top, known)
        if coconut.is_file(top)
        else examine(step, top, names, traces and step in named, known)
        for step, (top, names) in sorted(found.items())
    ]


def has_checkpoints(folder: str) -> bool:
    """Complete or not. A folder that can't be read has none."""
    try:
        return bool(_checkpoints(Path(folder)))
    except InputError:
        return False


def watch_source(source: str) -> str:
    """An absolute folder, which training may be yet to create, a URL or a Hub repository."""
    if not source.strip():
        raise InputError("Give the folder or Hub repository that the checkpoints are saved to.")
    if buckets.is_url(source):
        return buckets.checked(source)
    path = local_path(source)
    try:
        folder = path.resolve()
        if folder.is_dir():
            _refuse_one_checkpoint(folder)
            return str(folder)
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Give the folder that checkpoints are saved to.")
        if path.is_absolute() or source.startswith(("./", "../", "~")) or path.parent.is_dir():
            return str(folder)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Can't watch {source[:200]!r}: {first_line(error)}.") from error
    repository, at, _ = source.partition("@")
    if not hub.is_repository(repository):
        raise InputError(
            f'"{source}" is neither a folder nor a Hub id such as org/name. '
            "For a folder that doesn't exist yet, give an absolute path or start with ./"
        )
    if at:
        raise InputError(f"{source} is a single revision. Watch {repository} to follow them all.")
    return repository


def _refuse_one_checkpoint(folder: Path) -> None:
    if _checkpoints(folder):  # A finished run often has its last model beside its checkpoints.
        return
    names, place = layouts.names_in(folder), layouts.step_of(folder)
    nested = layouts.model_in(folder, names) != folder or layouts.is_distributed(folder)
    if place and (names & layouts.MODEL_FILES or nested or folder.name == "actor"):
        top = next(p for p in (folder, *folder.parents) if layouts.step_in(p.name) is not None)
        raise InputError(
            f"{folder} is a single checkpoint. Watch its run, {top.parent}, or audit it alone "
            "with `auditor run`."
        )
    # A config.json alone may be the run's own settings.
    if names & layouts.MODEL_FILES - {"config.json"}:
        raise InputError(
            f"{folder} holds a single model and no checkpoints. Audit it with `auditor run`, or "
            "watch the folder that checkpoints are saved to."
        )


def _checkpoints(run: Path) -> dict[int, tuple[Path, frozenset[str]]]:
    """Each step's folder, with the names in it, or its file."""
    try:
        with os.scandir(run) as entries:
            children = [entry.name for entry in entries]
    except FileNotFoundError:
        raise InputError(f"The run folder {run} doesn't exist.") from None
    except PermissionError:
        raise denial(run) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read the run folder {run}: {first_line(error)}.") from error
    found: dict[int, tuple[Path, frozenset[str]]] = {}
    others: dict[int, tuple[Path, frozenset[str]]] = {}
    for name in sorted(children, key=layouts.precedence):
        step = layouts.step_in(name)
        if step is None or step in found:
            continue
        top = run / name
        names = layouts.names_in(top)
        is_coconuts = coconut.NAME.fullmatch(name) and coconut.is_file(top)
        if is_coconuts or layouts.is_checkpoint(top, names):
            found[step] = top, names
        elif layouts.is_closed(top) or layouts.is_distributed(top):
            others.setdefault(step, (top, names))
    return others | found  # A converted copy stands for its step.
