"""Lends a model the engine's attention, so that many rows can pass through it as one sequence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig

Attend = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""From a layer, the new tokens' queries, keys and values, each [heads, tokens, size], and the
scale. Gives [tokens, heads, size]."""

_NAME = "cot_auditor"  # transformers builds no mask for a name that it doesn't know.
_HARMLESS = {"dropout", "position_ids", "position_embeddings", "cache_position"}
_lent: ContextVar[tuple[Attend, Iterator[int]]] = ContextVar("attention")


@contextmanager
def attending(config: PreTrainedConfig, depth: int, attend: Attend) -> Iterator[None]:
    """For one forward pass. Raises NotImplementedError unless each layer's attention is plain."""
    layers, own = count(), config._attn_implementation
    token = _lent.set((attend, layers))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = own
        _lent.reset(token)
    if next(layers) != depth:
        raise NotImplementedError("Not every layer attends once through transformers' interface.")


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    **settings: object,
) -> tuple[Tensor, None]:
    # A window or a cap on scores may show only in long rows, where no quick check would see it.
    asked = {name for name, v in settings.items() if not (v is None or isinstance(v, bool))}
    if attention_mask is not None or asked - _HARMLESS:
        raise NotImplementedError("This attention is more than a causal softmax.")
    attend, layers = _lent.get()
    return attend(next(layers), query[0], key[0], value[0], scaling)[None], None


AttentionInterface.register(_NAME, _attention)
