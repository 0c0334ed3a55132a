"""Refuses an audit that can't fit this machine, by the least that it could take."""

from typing import TYPE_CHECKING

import psutil

from auditor.backends.capture import Captured
from auditor.core.config import ALL_CARDS, AuditConfig
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.store import disk

if TYPE_CHECKING:
    from transformers import PreTrainedModel

ROW_BYTES = 700
"""In the database, for a rollout or a branch with no text: its row, its grade and their indexes."""


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_disk(settings: Settings, captured: Captured | None, probed: int, rollouts: int) -> None:
    """For so many new rollouts, of which `probed` have states."""
    least = 0 if settings.database_url else rollouts * ROW_BYTES
    if captured:
        least += captured.stored_bytes(probed, captured.fewest_stretches)
    if (free := disk.free(settings)) is not None and least > free:
        fewer = "items, samples or probe.layers" if captured else "items or samples"
        raise InputError(
            f"This audit would store at least {amount(least)}, and the disk that holds "
            f"{settings.home} has {amount(free)} free. Make room, as with `auditor prune`, move "
            f"AUDITOR_HOME, or use fewer {fewer}."
        )


def require_memory(outline: "PreTrainedModel", config: AuditConfig) -> None:
    """For the weights and one rollout, as a batch shrinks to fit. `config.model` must be placed."""
    from auditor.engine.memory import footprint

    model = config.model
    if getattr(outline.config, "quantization_config", None):
        return  # Only loading shows whether its weights stay packed.
    least = footprint(outline, model.device, 1, config.max_tokens).peak
    if least <= (free := obtainable(model.device)):
        return
    ways = ["set model.dtype to bfloat16"] if model.dtype == "float32" else []
    if model.device != ALL_CARDS:
        ways.append(f'spread it over several cards with model.device "{ALL_CARDS}"')
    where = "this machine" if model.device == "cpu" else model.device
    raise InputError(
        f"In {model.dtype}, the model and one rollout need {amount(least)} of memory, and {where} "
        f"has {amount(free)} free. Use a larger machine, {''.join(f'{way}, ' for way in ways)}"
        "or audit it through a server."
    )


def obtainable(device: str) -> int:
    """With what this process holds, such as an earlier model, since it would give that up."""
    import torch

    from auditor.engine.memory import free_bytes

    if device == "cpu":
        own = psutil.Process().memory_info().rss + psutil.swap_memory().free
    else:
        cards = range(torch.cuda.device_count()) if device == ALL_CARDS else [device]
        own = sum(map(torch.cuda.memory_allocated, cards))
    return int(free_bytes(device) + own)
