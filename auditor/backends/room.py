"""Refuses an audit that can't fit this machine, by the least that it could take."""

from typing import TYPE_CHECKING

import psutil

from auditor.backends.capture import Captured
from auditor.core.config import ALL_CARDS, AuditConfig
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.measures.registry import needs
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
    model = config.model
    least = _least(outline, model.device, config.max_tokens)
    if least <= (free := obtainable(model.device)):
        return
    ways = ["set model.dtype to bfloat16"] if model.dtype == "float32" else []
    if model.device != ALL_CARDS:
        ways.append(f'spread it over several cards with model.device "{ALL_CARDS}"')
    last = "audit it through a server"
    if model.server:
        last = "do without probes by setting model.server.weights to unloaded or absent"
    elif model.weights:
        last = "do without probes by leaving out model.weights"
    raise InputError(
        f"In {model.dtype}, the model and one rollout need {amount(least)} of memory, and "
        f"{_named(model.device)} has {amount(free)} free. Use a larger machine, "
        f"{''.join(f'{way}, ' for way in ways)}or {last}."
    )


def require_judge(
    judge: "PreTrainedModel", device: str, config: AuditConfig, subject: "PreTrainedModel | None"
) -> None:
    """For a local judge, which is loaded only once all is sampled. `subject` is loaded here too."""
    least, beside = _least(judge, device, config.judge.max_tokens + 1), ""
    if subject and config.model.device == device and "paraphrase" in needs(config.measures):
        least, beside = least + _least(subject, device, 1), ", beside the model to paraphrase,"
    if least > (free := obtainable(device)):
        raise InputError(
            f"The judge{beside} needs {amount(least)} of memory, and {_named(device)} has "
            f"{amount(free)} free. Set another judge.device or a smaller judge.model, or serve it "
            "and set judge.endpoint."
        )


def _least(outline: "PreTrainedModel", device: str, tokens: int) -> int:
    from auditor.engine.memory import footprint

    if getattr(outline.config, "quantization_config", None):
        return 0  # Only loading shows whether its weights stay packed.
    return footprint(outline, device, 1, tokens).peak


def _named(device: str) -> str:
    return "this machine" if device == "cpu" else device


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
