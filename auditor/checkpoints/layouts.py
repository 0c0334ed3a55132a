"""Where trainers put a checkpoint's model, and how they write its step into a name."""

import os
import re
from pathlib import Path

from auditor.checkpoints.verify import ADAPTER_WEIGHTS, MODEL_WEIGHTS

TRAINER_NAME = re.compile(r"checkpoint-[0-9]+")
VERL_NAME = re.compile(r"global_step_[0-9]+")
ADAPTER_FILES = frozenset(("adapter_config.json", *ADAPTER_WEIGHTS))
MODEL_FILES = frozenset(("config.json", *MODEL_WEIGHTS, *ADAPTER_FILES))

# In order of preference, for names such as epoch-3-step-100.
_STEPS = [
    re.compile(rf"(?:^|[-_. ])(?:{word})[-_= ]?([0-9]+)(?:$|[-_, ]|\.(?![0-9]))", re.IGNORECASE)
    for word in ("(?:global)?steps?", "iter|iteration", "checkpoint|ckpt", "epoch")
] + [re.compile(r"^(?:model[-_])?([0-9]+)$")]
_TEMPORARY = re.compile(r"^[._]|(?:^|[-_.])(?:te?mp|partial|incomplete)(?:$|[-_.])", re.IGNORECASE)
_LAST_STEP = 2**31 - 1  # A larger number is a timestamp.
_VERL_PARTS = frozenset(("actor", "model", "huggingface", "lora_adapter", "adapter"))
# Preference training saves a frozen copy of the starting adapter beside the one that it trains.
_FROZEN_ADAPTERS = frozenset(("ref", "reference"))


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
    while top.name in _VERL_PARTS:
        top = top.parent
    if not VERL_NAME.fullmatch(top.name):
        top = folder.parent if is_named_adapter(folder) else folder
    step = step_in(top.name)
    return None if step is None else (top.parent.name, step)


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
    if "lora_adapter" in inside:
        return role / "lora_adapter"
    # The Megatron backend has one more level.
    folder = role / ("model/huggingface" if "model" in inside else "huggingface")
    return folder / "adapter" if "adapter" in names_in(folder) else folder


def named_adapters(top: Path, names: frozenset[str]) -> list[Path]:
    if names & MODEL_FILES:
        return []
    inside = (top / name for name in sorted(names - _FROZEN_ADAPTERS) if name[0] != ".")
    return [folder for folder in inside if names_in(folder) & ADAPTER_FILES]


def names_in(folder: Path) -> frozenset[str]:
    """Nothing for a folder that has gone, as any checkpoint may have at any moment."""
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208 (a poll can't afford a Path for each)
    except OSError:
        return frozenset()
