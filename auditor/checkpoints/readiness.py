"""Decides whether one checkpoint is complete."""

import os
import time
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from auditor.checkpoints import distcp, layouts, trainer
from auditor.checkpoints.contents import Unfit, several_adapters, whole_weights
from auditor.checkpoints.files import Stamp, loader_files, signature, stamp, stamps
from auditor.checkpoints.permissions import denial, require_readable
from auditor.checkpoints.sighting import Sighting
from auditor.checkpoints.verification import (
    ADAPTER_WEIGHTS,
    MODEL_WEIGHTS,
    PROJECTION,
    check_whole,
    lacks_values,
)
from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key

TRACKER = "latest_checkpointed_iteration.txt"
_MOMENT = 2 * 10**9
QUIET_SECONDS = 600
"""Longer than a trainer pauses between two files of one checkpoint."""


def examine(
    step: int, top: Path, names: frozenset[str], by_trainer: bool, known: Container[tuple[int, str]]
) -> Sighting:
    """`top` is the folder named with the step, and `names` is what it holds."""
    verl = layouts.verl_model(top, names)
    adapters = [] if verl else layouts.named_adapters(top, names)
    folder = layouts.model_in(top, names)
    files = stamps(folder)
    seen = Sighting(step, str(folder), content_key(files))
    try:
        if not files:
            require_readable([top, folder, *loader_files(folder).values()])
        if "checkpoint-is-incomplete.txt" in names:
            raise InputError(f"{top} is marked incomplete by its trainer.")
        if verl:
            seen = replace(seen, unmarked=not _tracker_vouches(step, top, folder, files))
        elif by_trainer or trainer.STATE in names:
            if not (marker := stamp(top / trainer.STATE)):
                raise InputError(
                    f"{top} has no {trainer.STATE} yet, which the Trainer writes last."
                )
            said = trainer.progress(top, marker)
            unmarked = not _vouches(trainer.STATE, marker, top, folder, files)
            seen = replace(seen, unmarked=unmarked, save_steps=said.save_steps, final=said.final)
        else:
            seen = replace(seen, unmarked=True)
        for name in (name for name in files if Path(name).name == distcp.INDEX):
            # A step that is saved again keeps its old index until every rank has written.
            shards = {n: file for n, file in files.items() if n.endswith(distcp.SUFFIX)}
            _vouches(name, files[name], top, folder, shards)

        if fault := _layout_fault(top, names, verl, adapters, files):
            return replace(seen, fault=fault)
        if (step, seen.signature) in known:
            return seen
        fault = _weights_fault(folder)
        if stamps(folder) != files:
            raise InputError(f"{folder} is still changing.")
        return replace(seen, fault=fault)
    except InputError as error:
        reason = str(error)
    except OSError as error:
        reason = f"Can't read {folder}: {first_line(error)}."
    return Sighting(step, seen.source, seen.signature, waiting=reason)


def examine_file(step: int, file: Path, known: Container[tuple[int, str]]) -> Sighting:
    # Coconut writes in place with no marker and, with save_only_improve, only after some epochs.
    seen = Sighting(step, str(file), signature(file), unmarked=True, irregular=True)
    try:
        if (step, seen.signature) not in known:
            check_whole(file)
    except InputError as error:
        return replace(seen, waiting=str(error))
    except OSError as error:
        return replace(seen, waiting=f"Can't read {file}: {first_line(error)}.")
    return seen


def _tracker_vouches(step: int, top: Path, folder: Path, files: dict[str, Stamp]) -> bool:
    path = top.parent / TRACKER
    try:
        marker = stamp(path)
        latest = int(path.read_bytes()) if marker else None
    except PermissionError:
        raise denial(path) from None
    except (FileNotFoundError, ValueError):  # verl empties the file before it writes the number.
        marker = latest = None
    if marker and latest is not None and latest >= step:
        return _vouches(TRACKER, marker, top, folder, files)
    if latest is None and _is_quiet(top):  # Copied without the tracker.
        return False
    raise InputError(f"verl has not finished saving {top}: {TRACKER} has not reached {step}.")


def _vouches(name: str, marker: Stamp, top: Path, folder: Path, files: dict[str, Stamp]) -> bool:
    """Whether the marker speaks for these very files. Raises if they are being rewritten."""
    lag = max((file.modified for file in files.values()), default=0) - marker.modified
    if lag > _MOMENT and not _is_quiet(top):
        raise InputError(f"{top} is being rewritten or copied: {name} is older than the model.")
    try:
        # Rotation removes files one at a time, and what is left can look like a new checkpoint.
        return lag <= 0 and folder.stat().st_mtime_ns <= marker.modified + _MOMENT
    except FileNotFoundError:
        return False


def _is_quiet(top: Path) -> bool:
    since = time.time_ns() - QUIET_SECONDS * 10**9
    found = (stamp(f"{parent}/{name}") for parent, _, names in os.walk(top) for name in names)
    return all(file.modified < since for file in found if file)


def _layout_fault(
    top: Path,
    names: frozenset[str],
    verl: Path | None,
    adapters: list[Path],
    files: dict[str, Stamp],
) -> str | None:
    if len(adapters) > 1:
        return str(several_adapters(top, adapters))
    if any(Path(name).name in (*MODEL_WEIGHTS, *ADAPTER_WEIGHTS) for name in files):
        return None
    if layouts.is_distributed(verl or top):
        return None
    # Shards come before their index.
    if verl and not any("-of-" in name for name in layouts.names_in(verl)):
        return (
            f"{top} has no weights in Hugging Face's format. Add hf_model to "
            "actor_rollout_ref.actor.checkpoint.save_contents, or convert it with "
            "`python -m verl.model_merger`."
        )
    if trainer.STATE in names and not any("-of-" in name for name in names):
        if any(name.startswith("global_step") for name in names):
            return (
                f"{top} holds only DeepSpeed's partitioned state. Set "
                "stage3_gather_16bit_weights_on_model_save, or convert it with zero_to_fp32.py."
            )
        if any(name.startswith("pytorch_model_fsdp") for name in names):
            return (
                f"{top} holds only FSDP's own state. Save with FULL_STATE_DICT, or convert it "
                "with `accelerate merge-weights`."
            )
    return None


def _weights_fault(folder: Path) -> str | None:
    try:
        weights = whole_weights(folder)
    except Unfit as error:
        return str(error)
    if projection := loader_files(folder).get(PROJECTION):
        check_whole(Path(projection))
    if empty := next(filter(lacks_values, weights), None):
        return (
            f"{empty} holds empty tensors, as happens when ZeRO-3 saves without gathering the "
            "weights. Set stage3_gather_16bit_weights_on_model_save, and save through the trainer."
        )
    return None
