"""Attention itself, by the fastest kernel that does all that a layer asks for.

Queries are [a, b, queries, size], keys and values [a, b, keys, size], and a mask adds to scores.
"""

from contextlib import AbstractContextManager
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from auditor.engine.attention import Call

# Unlike the public function, this also gives the log of the softmax's denominator.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_FEW_QUERIES, _MANY_KEYS = 8, 64
"""Here a CPU's fused kernel mostly waits for memory. Summing by `embedding_bag` fetches ahead."""
_MOST_SCORES = 1 << 25


def without_cudnn() -> AbstractContextManager[object]:
    """Torch prefers cuDNN on recent cards. It plans anew for each length of keys, which changes
    at every step, and is reported to be wrong on a B200 with under 8 key heads."""
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    chosen: AbstractContextManager[object] = sdpa_kernel(backends)
    return chosen


def attention(
    call: Call, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, heads: slice
) -> Tensor:
    """`heads` is the two of the queries' dimensions that their heads are spread over."""
    if call.cap is None and call.sinks is None and not _is_streamed(query, keys):
        return scaled_dot_product_attention(query, keys, values, mask, scale=call.scale)
    return sunk(call, *weighed(call, query, keys, values, mask), heads)


def weighed(
    call: Call, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Without the sinks. With the result comes its log weight, to join it to other keys'."""
    is_streamed, is_square = _is_streamed(query, keys), keys.shape[-1] == values.shape[-1]
    if query.is_cpu and call.cap is None and is_square and not is_streamed:
        found: tuple[Tensor, Tensor] = _flash(query, keys, values, attn_mask=mask, scale=call.scale)
        return found
    most = max(_MOST_SCORES // keys[..., 0].numel(), 1)
    if mask is not None and mask.shape[-2] > most:
        both = zip(query.split(most, dim=-2), mask.split(most, dim=-2), strict=True)
        parts, weights = zip(*(weighed(call, q, keys, values, m) for q, m in both), strict=True)
        return torch.cat(parts, dim=2), torch.cat(weights, dim=2)
    scores = (keys @ query.mT).mT.contiguous() if is_streamed else query @ keys.mT
    scores = scores.float().mul_(call.scale or query.shape[-1] ** -0.5)
    if call.cap is not None:
        scores.div_(call.cap).tanh_().mul_(call.cap)
    shares = (scores if mask is None else scores.add_(mask)).softmax(dim=-1)
    summed = _bagged(shares, values) if is_streamed else shares.to(values.dtype) @ values
    return summed, scores.amax(dim=-1).sub_(shares.amax(dim=-1).log_())


def _is_streamed(query: Tensor, keys: Tensor) -> bool:
    if query.shape[2] > _FEW_QUERIES or keys.shape[2] < _MANY_KEYS:
        return False
    _, heads, length, size = keys.shape
    apart = keys.stride(1)
    is_in_lanes = apart >= length * size and keys.stride() == (heads * apart, apart, size, 1)
    return is_in_lanes and query.is_cpu and query.dtype == torch.float32


def _bagged(shares: Tensor, values: Tensor) -> Tensor:
    """`shares @ values`, for values whose heads lie at equal distances."""
    rows, heads, queries, length = shares.shape
    size, apart = values.shape[3], values.stride(1) // values.shape[3]
    table = values.as_strided(((rows * heads - 1) * apart + length, size), (size, 1))
    places, starts = _bags(rows * heads, queries, length, apart)
    found = torch.embedding_bag(table, places, starts, per_sample_weights=shares.view(-1))[0]
    return found.view(rows, heads, queries, size)


@lru_cache(maxsize=4)  # The same for each layer of a step.
def _bags(heads: int, queries: int, length: int, apart: int) -> tuple[Tensor, Tensor]:
    places = apart * torch.arange(heads)[:, None, None] + torch.arange(length).expand(queries, -1)
    return places.flatten(), length * torch.arange(heads * queries)


def sunk(call: Call, found: Tensor, weight: Tensor, heads: slice) -> Tensor:
    """Less the share that the layer's sinks take."""
    if call.sinks is None:
        return found
    sinks = call.sinks.view(*weight.shape[heads], *[1] * (weight.ndim - heads.stop))
    return found.mul_(torch.sigmoid(weight - sinks)[..., None])
