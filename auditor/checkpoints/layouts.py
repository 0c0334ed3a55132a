"""Where trainers put a checkpoint's model, and how they write its step into a name."""

import math
import os
import re
from pathlib import Path

from auditor.checkpoints import distcp
from auditor.checkpoints.verification import ADAPTER_WEIGHTS, MODEL_WEIGHTS

TRAINER_NAME = re.compile(r"checkpoint-[0-9]+")
VERL_NAME = re.compile(r"global_step_[0-9]+")
ADAPTER_FILES = frozenset(("adapter_config.json", *ADAPTER_WEIGHTS))
MODEL_FILES = frozenset(("config.json", *MODEL_WEIGHTS, *ADAPTER_FILES))
VERL_ADAPTER = "lora_adapter"
# TRL's trainers save a copy of the adapter, which they don't train, beside the one that they do.
FROZEN_ADAPTERS = frozenset(("ref", "reference", "teacher"))

# In order of preference, for names such as epoch-3-step-100.
_STEPS = [
    re.compile(rf"(?:^|[-_. ])(?:{word})[-_= ]?([0-9]+)(?:$|[-_, ]|\.(?![0-9]))", re.IGNORECASE)
    for word in ("(?:global)?steps?", "iter|iteration", "checkpoint|ckpt", "epoch")
] + [re.compile(r"^(?:model[-_])?([0-9]+)$")]
# Names that only a checkpoint has, so that even an empty folder is one on its way.
_ANNOUNCED = re.compile(r"checkpoint-[0-9]+|global_step[0-9]+_hf")
_TEMPORARY = re.compile(r"^[._]|(?:^|[-_.])(?:te?mp|partial|incomplete)(?:$|[-_.])", re.IGNORECASE)
_LAST_STEP = 2**31 - 1  # A larger number is a timestamp.
VERL_PARTS = frozenset(("actor", "model", "huggingface", VERL_ADAPTER, "adapter"))
_EARLIER = re.compile(r"(tmp-)?checkpoint-[0-9]+|last-checkpoint|global_step_?[0-9]+(_hf)?")
# PEFT puts none of these with a named adapter, so a subfolder that has one was saved by itself.
_SAVED_APART = frozenset(("README.md", "trainer_state.json", "tokenizer_config.json"))


def step_in(name: str) -> int | None:
    """The step in the name of a folder or a branch, unless the name is a temporary one."""
    if _TEMPORARY.search(name):
        return None
    for pattern in _STEPS:
        if found := pattern.search(name):
            return int(found[1]) if int(found[1]) <= _LAST_STEP else None
    return None


def step_of(folder: Path) -> tuple[str, int] | None:
    """The run's name and the step, from a checkpoint's folder or the model's folder inside it."""
    top = folder = folder.absolute()
    while top.name in VERL_PARTS:
        top = top.parent
    if not VERL_NAME.fullmatch(top.name):
        top = folder.parent if is_named_adapter(folder) else folder
    step = step_in(top.name)
    return None if step is None else (top.parent.name, step)


def precedence(name: str) -> tuple[bool, int, str]:
    """Of folders of one step, a name that a trainer gave beats a copy's: checkpoint-100-merged."""
    return not _ANNOUNCED.match(name), len(name), name


def is_checkpoint(top: Path, names: frozenset[str]) -> bool:
    """Whether a folder that is named with a step holds a model, or will."""
    return bool(
        names & MODEL_FILES
        or (_ANNOUNCED.fullmatch(top.name) and os.path.isdir(top))  # noqa: PTH112 (never raises)
        or verl_model(top, names)
        or named_adapters(top, names)
    )


def model_in(top: Path, names: frozenset[str]) -> Path:
    return verl_model(top, names) or next(iter(named_adapters(top, names)), top)


def is_named_adapter(folder: Path) -> bool:
    """PEFT saves an adapter that isn't called "default" in a subfolder of the checkpoint."""
    return (
        step_in(folder.name) is None
        and step_in(folder.parent.name) is not None
        and not ADAPTER_FILES.isdisjoint(names_in(folder))
    )


def verl_model(top: Path, names: frozenset[str]) -> Path | None:
    """Where the model is or will be, if `top`, which holds `names`, is one of verl's."""
    if not VERL_NAME.fullmatch(top.name) or not names & {"actor", "model", "huggingface"}:
        return None
    role = top / "actor" if "actor" in names else top  # Supervised runs have no roles.
    inside = names_in(role)
    if not inside.isdisjoint(MODEL_WEIGHTS):  # Its model_merger has written here.
        return role
    if VERL_ADAPTER in inside:
        return role / VERL_ADAPTER
    # The Megatron backend has one more level.
    folder = role / ("model/huggingface" if "model" in inside else "huggingface")
    return folder / "adapter" if "adapter" in names_in(folder) else folder


def named_adapters(top: Path, names: frozenset[str]) -> list[Path]:
    """Those of a checkpoint that has no model at its top."""
    return [] if names & MODEL_FILES else _trained_adapters(top)


def adapters_below(folder: Path, names: frozenset[str]) -> list[Path]:
    """The subfolders that `folder`, which holds `names`, could stand for."""
    if names & ADAPTER_FILES or names.isdisjoint(MODEL_WEIGHTS):
        found = [one for one in _trained_adapters(folder) if step_in(one.name) is None]
        if names & ADAPTER_FILES:
            return [one for one in found if _SAVED_APART.isdisjoint(names_in(one))]
        return found
    found = [one for one in every_adapter(folder) if not is_earlier(one, folder)]
    return [one for one in found if not is_set_aside(one, folder)] or found


def every_adapter(top: Path, levels: float = math.inf) -> list[Path]:
    """At any depth, in hidden folders and through links: to miss one is to audit its base."""
    real = Path(os.path.realpath(top))
    seen, found, waiting = {real, *real.parents}, [], [top]
    for folder in waiting:
        for inner in _subfolders(folder, hidden=True):
            if (real := Path(os.path.realpath(inner))) in seen:
                continue
            seen.add(real)
            if len(inner.parts) - len(top.parts) < levels:
                waiting.append(inner)
            may_hide = is_closed(inner) and not _is_hidden(inner, top)
            if may_hide or inner.name == VERL_ADAPTER or names_in(inner) & ADAPTER_FILES:
                found.append(inner)
    return sorted(found)


def is_earlier(adapter: Path, top: Path) -> bool:
    """Whether it is in one of the checkpoints that a run keeps beside its last model."""
    real, root = (Path(os.path.realpath(path)) for path in (adapter, top))
    way = real.relative_to(root) if real.is_relative_to(root) else adapter.relative_to(top)
    return any(map(_EARLIER.fullmatch, way.parts))


def is_set_aside(adapter: Path, top: Path) -> bool:
    return adapter.name in FROZEN_ADAPTERS or _is_hidden(adapter, top)


def is_distributed(folder: Path) -> bool:
    return bool(shard_folders(folder, names_in(folder)))


def shard_folders(folder: Path, names: frozenset[str], levels: int = 2) -> list[Path]:
    """Where `torch.distributed.checkpoint` saved its model, if it has no weights of another kind.

    Accelerate and others save the model and the optimizer in a subfolder each.
    """
    # Shards come before their index.
    if names & MODEL_FILES - {"config.json"} or any(n.endswith(".safetensors") for n in names):
        return []
    has_index = distcp.INDEX in names and os.path.isfile(folder / distcp.INDEX)  # noqa: PTH113
    if has_index or any(name.endswith(distcp.SUFFIX) for name in names):
        return [folder]
    return [
        found
        for inner in (_subfolders(folder) if levels else ())
        if step_in(inner.name) is None and inner.name not in FROZEN_ADAPTERS
        if not distcp.TRAINING_STATE.fullmatch(inner.name)
        for found in shard_folders(inner, names_in(inner), levels - 1)
    ]


def is_closed(folder: Path) -> bool:
    """Whether it is a folder that this user may not look into."""
    return os.path.isdir(folder) and not os.access(  # noqa: PTH112 (never raises)
        folder, os.R_OK | os.X_OK, effective_ids=True
    )


def _trained_adapters(folder: Path) -> list[Path]:
    inside = (one for one in _subfolders(folder) if one.name not in FROZEN_ADAPTERS)
    return [one for one in inside if names_in(one) & ADAPTER_FILES]


def _is_hidden(inner: Path, top: Path) -> bool:
    return any(name[0] == "." for name in inner.relative_to(top).parts)


def _subfolders(folder: Path, hidden: bool = False) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if _is_folder(entry)]
    except OSError:
        return []
    return [folder / n for n in sorted(names) if (hidden or n[0] != ".") and n != "lost+found"]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A link that can't be followed must not hide the other entries.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def names_in(folder: Path) -> frozenset[str]:
    """Nothing for a folder that has gone, as any checkpoint may have at any moment."""
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208 (a poll can't afford a Path for each)
    except (OSError, ValueError):
        return frozenset()
