"""The memory that the engine takes, and so how many tokens a batch may hold by default."""

import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from auditor.core.config import ALL_CARDS

MOST_ROWS = 512
"""Each has a row of logits, and a batch this wide is already as fast as any."""
_PASS_ON_CPU, _PASS_ON_CARD = 1024, 16_384
_ENOUGH_BYTES_ON_CPU, _ENOUGH_TOKENS_ON_CPU = 1 << 30, (10_000, 40_000)
"""A larger batch would gain a CPU little."""
_USABLE_ON_CPU, _USABLE_ON_CARD = 0.5, 0.9
"""Of what is free. A card only raises an error when it is full, where a process would be killed."""
_RESERVED = 1 / 3
"""At most, of the usable memory, for activations and logits."""
_POOLED_STATES = 44
"""For each row and layer: its chunks' sums, its latest states, and their copies at its end."""
_LOGIT_BYTES = 12
"""The last step's logits, this step's, and their probabilities."""
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Footprint:
    """In bytes, on the model's device."""

    weights: int
    cache: int
    activations: int
    """Of one forward pass, with the states that are being pooled."""
    logits: int

    @property
    def peak(self) -> int:
        return self.weights + self.cache + self.activations + self.logits


def footprint(
    model: PreTrainedModel,
    device: str,
    rows: int,
    tokens: int,
    layers: int = 0,
    batch_tokens: int | None = None,
    free: int | None = None,
) -> Footprint:
    """For a job of `rows` rollouts, each of up to `tokens` with its prompt, pooled at `layers`.

    The model may be on the meta device. `free` is the device's memory before loading, if known.
    """
    shape = _Shape.of(model)
    weights = sum(weight.nbytes for weight in model.parameters())
    left = sys.maxsize if free is None else free - weights
    budget = batch_tokens or shape.usual_tokens(device, left, shape.cached)
    held = max(min(rows * tokens, budget), tokens)
    rows = min(held // tokens, MOST_ROWS)
    passing = min(held, pass_tokens(device)) * shape.passing
    pooled = rows * layers * shape.pooled
    return Footprint(weights, held * shape.cached, passing + pooled, rows * shape.logits)


def usual_tokens(model: PreTrainedModel, token_bytes: int | None) -> int:
    """For a loaded model, from what is free now. `token_bytes` is that of a packed cache."""
    shape, cards = _Shape.of(model), {str(weight.device) for weight in model.parameters()}
    # A padded batch reads all its prompts at once.
    each = token_bytes or shape.cached + shape.passing
    # Layers are spread about evenly, and each keeps its cache on its own card.
    return shape.usual_tokens(model.device.type, len(cards) * min(map(free_bytes, cards)), each)


def pass_tokens(device: str) -> int:
    """The most that a packed model reads at once."""
    return _PASS_ON_CPU if device == "cpu" else _PASS_ON_CARD


def free_bytes(device: str) -> int:
    if device == ALL_CARDS:
        return sum(free_bytes(f"cuda:{n}") for n in range(torch.cuda.device_count()))
    if device != "cpu":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    available: int = psutil.virtual_memory().available
    limit = _CGROUP / "memory.max"
    if not limit.exists() or not (most := limit.read_text().strip()).isdigit():
        return available
    # A container's limit. The files that it has cached would make way.
    used = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))
    return min(available, int(most) - int(used["anon"]) - int(used["shmem"]))


@dataclass(frozen=True)
class _Shape:
    """In bytes."""

    cached: int
    """For a token."""
    passing: int
    """For a token in a forward pass."""
    logits: int
    """For a row."""
    pooled: int
    """For a row and a layer."""

    @classmethod
    def of(cls, model: PreTrainedModel) -> "_Shape":
        config, size = model.config.get_text_config(decoder=True), model.dtype.itemsize
        layers, width = list(config.per_layer_config), config.hidden_size
        inner = _largest(layers[0], "intermediate_size") or 4 * width
        if experts := _largest(config, "num_experts_per_tok"):
            inner = experts * (_largest(config, "moe_intermediate_size") or inner)
        return cls(
            size * sum(map(_cached_values, layers)),
            size * (6 * width + 3 * inner),
            _LOGIT_BYTES * config.vocab_size,
            4 * _POOLED_STATES * width,
        )

    def usual_tokens(self, device: str, free: int, each: int) -> int:
        usable = free * (_USABLE_ON_CPU if device == "cpu" else _USABLE_ON_CARD)
        working = pass_tokens(device) * self.passing + MOST_ROWS * (self.logits + 8 * self.pooled)
        tokens = max(int(usable - min(working, _RESERVED * usable)) // each, 1)
        if device != "cpu":
            return tokens
        fewest, most = _ENOUGH_TOKENS_ON_CPU
        return min(tokens, max(fewest, min(_ENOUGH_BYTES_ON_CPU // each, most)))


def _largest(config: PreTrainedConfig, name: str) -> int | None:
    """Some models give a size for each layer, or each kind of input."""
    size: int | list[int] | None = getattr(config, name, None)
    return max(size) if isinstance(size, list) else size


def _cached_values(layer: PreTrainedConfig) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int(2 * (getattr(layer, "num_key_value_heads", None) or heads) * size)
