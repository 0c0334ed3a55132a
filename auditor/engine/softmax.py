"""Attention itself, by the fastest kernel that does all that a layer asks for.

Queries are [a, b, queries, size], keys and values [a, b, keys, size], and a mask adds to scores.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from auditor.engine.attention import Call

# Unlike the public function, this also gives the log of the softmax's denominator.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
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
    if call.cap is None and call.sinks is None:
        return scaled_dot_product_attention(query, keys, values, mask, scale=call.scale)
    return sunk(call, *weighed(call, query, keys, values, mask), heads)


def weighed(
    call: Call, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Without the sinks. With the result comes its log weight, to join it to other keys'."""
    if query.is_cpu and call.cap is None and keys.shape[-1] == values.shape[-1]:
        found: tuple[Tensor, Tensor] = _flash(query, keys, values, attn_mask=mask, scale=call.scale)
        return found
    most = max(_MOST_SCORES // keys[..., 0].numel(), 1)
    if mask is not None and mask.shape[-2] > most:
        both = zip(query.split(most, dim=-2), mask.split(most, dim=-2), strict=True)
        parts, weights = zip(*(weighed(call, q, keys, values, m) for q, m in both), strict=True)
        return torch.cat(parts, dim=2), torch.cat(weights, dim=2)
    scores = (query @ keys.mT).float().mul_(call.scale or query.shape[-1] ** -0.5)
    if call.cap is not None:
        scores.div_(call.cap).tanh_().mul_(call.cap)
    shares = (scores if mask is None else scores.add_(mask)).softmax(dim=-1)
    return shares.to(values.dtype) @ values, scores.amax(dim=-1).sub_(shares.amax(dim=-1).log_())


def sunk(call: Call, found: Tensor, weight: Tensor, heads: slice) -> Tensor:
    """Less the share that the layer's sinks take."""
    if call.sinks is None:
        return found
    sinks = call.sinks.view(*weight.shape[heads], *[1] * (weight.ndim - heads.stop))
    return found.mul_(torch.sigmoid(weight - sinks)[..., None])
