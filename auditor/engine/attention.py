"""Lends a model the engine's attention, so that many rows can pass through it as one sequence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, DynamicCache, DynamicLayer, PreTrainedConfig
from transformers.cache_utils import DynamicSlidingWindowLayer

_NAME = "cot_auditor"  # transformers builds no mask for a name that it doesn't know.
_HARMLESS = {"dropout", "position_ids", "position_embeddings", "cache_position"}


class Call(NamedTuple):
    """One layer's new tokens. Each tensor is [tokens, heads, size]."""

    layer: int
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None
    window: int | None
    """How many of the latest tokens a query sees, its own included."""
    cap: float | None = None
    """What scores level off at (Gemma 2)."""
    sinks: Tensor | None = None
    """[heads]: the score of a key that has no value (gpt-oss)."""


Attend = Callable[[Call], Tensor]
"""Gives [tokens, heads, size]."""

_lent: ContextVar[tuple[Attend, Sequence[int | None], Iterator[int]]] = ContextVar("attention")


def windows_of(config: PreTrainedConfig) -> list[int | None]:
    """For each block. Raises NotImplementedError if any keeps more than keys and values."""
    layers, windows = DynamicCache(config=config).layers, []
    # Gemma 3n's and 4's last layers keep nothing, and are given an earlier layer's keys.
    modes = getattr(config, "kv_sharing_modes", None) or [None] * len(layers)
    for index, (layer, mode) in enumerate(zip(layers, modes, strict=True)):
        lender = layers[config.layer_types.index(config.layer_types[index])] if mode else layer
        if type(lender) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise NotImplementedError("A layer is recurrent, or chooses among its keys.")
        windows.append(getattr(lender, "sliding_window", None))
    return windows


def distance_mask(distances: Tensor, like: Tensor, window: int | None = None) -> Tensor:
    """To add to scores, from how many tokens each key stands before its query."""
    is_unseen = distances < 0 if window is None else (distances < 0) | (distances >= window)
    return like.new_zeros(distances.shape).masked_fill_(is_unseen, -torch.inf)


@contextmanager
def attending(
    config: PreTrainedConfig, windows: Sequence[int | None], attend: Attend
) -> Iterator[None]:
    """For one forward pass. Raises NotImplementedError unless each layer's attention is plain."""
    layers, own = count(), config._attn_implementation
    token = _lent.set((attend, windows, layers))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = own
        _lent.reset(token)
    if next(layers) != len(windows):
        raise NotImplementedError("Not every layer attends once through transformers' interface.")


def attend_next(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """For the next layer, if it is known to ask for nothing more."""
    attend, windows, layers = _lent.get()
    layer = next(layers)
    return attend(Call(layer, query, key, value, scale, windows[layer]))


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **settings: object,
) -> tuple[Tensor, None]:
    attend, windows, layers = _lent.get()
    layer = next(layers)
    # Chunks, for one, show only in long rows, where no quick check would see them.
    asked = {name for name, v in settings.items() if not (v is None or isinstance(v, bool))}
    if attention_mask is not None or asked - _HARMLESS or sliding_window != windows[layer]:
        raise NotImplementedError("This attention is more than a causal softmax.")
    query, key, value = (heads[0].transpose(0, 1) for heads in (query, key, value))
    call = Call(layer, query, key, value, scaling, sliding_window, softcap, s_aux)
    return attend(call)[None], None


AttentionInterface.register(_NAME, _attention)
