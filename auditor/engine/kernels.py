"""A matrix, laid out in advance for a CPU's kernels. Nothing here has gradients.

Torch's default lays a matrix out again in every call, and a small batch spends much of its time
reading it. Every product is computed in the precision of the weights that were given.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor

_USUAL_ROWS = 32
_OUTPUTS_AT_ONCE = 2048
"""FBGEMM reads a matrix again for every few rows, so a wide one is cut to stay in the cache."""
_CACHED_VALUES = 1 << 18
_ROUNDING = 2.0**-24
"""The most that float32 itself changes a number by, as a share of it."""

# oneDNN and torch each keep a kernel for 1,024 shapes, and a batch's rows are part of its shape.
# That many take up to a gigabyte.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


@dataclass(frozen=True)
class Matrix:
    multiply: Callable[[Tensor], Tensor]
    """[…, inputs] → […, outputs]"""
    unpack: Callable[[], Tensor]
    outputs: int
    nbytes: int


def can_lay_out(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    is_half = weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return is_half or weight.dtype == torch.float32


def lay_out(weight: Tensor) -> Matrix:
    """Of weights [outputs, inputs]."""
    weight = weight.contiguous()
    if weight.dtype == torch.float32 and has_fbgemm() and _fits_16_bits(weight):
        parts = weight.split(_OUTPUTS_AT_ONCE) if len(weight) > 2 * _OUTPUTS_AT_ONCE else [weight]
        packs = [torch.ops.quantized.linear_prepack_fp16(part, None) for part in parts]
        return Matrix(_by_fbgemm(packs), partial(_unpack, packs), len(weight), weight.nbytes // 2)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return Matrix(partial(_by_onednn, packed), packed.to_dense, len(weight), weight.nbytes)


def has_fbgemm() -> bool:
    is_chosen = torch.backends.quantized.engine in ("x86", "fbgemm")
    return is_chosen and hasattr(torch.ops.quantized, "linear_dynamic_fp16")


def _fits_16_bits(weight: Tensor) -> bool:
    """As weights do that were saved in half precision, and not changed since.

    Of bfloat16's numbers, float16 rounds only those under 2⁻¹⁷, each by 2⁻²⁵ at most.
    """
    parts = weight.flatten().split(_CACHED_VALUES)
    errors = torch.stack([part.half().float().sub_(part).norm() for part in parts])
    return bool(errors.norm() <= _ROUNDING * weight.norm())


def _by_fbgemm(packs: list[object]) -> Callable[[Tensor], Tensor]:
    # The operator's Python wrapper searches its arguments, which takes as long as a small product.
    linear = torch.ops.quantized.linear_dynamic_fp16.default.op
    if len(packs) == 1:
        return lambda inputs: cast(Tensor, linear(inputs, packs[0]))
    return lambda inputs: torch.cat([linear(inputs, pack) for pack in packs], dim=-1)


def _unpack(packs: list[object]) -> Tensor:
    return torch.cat([torch.ops.quantized.linear_unpack_fp16(pack)[0] for pack in packs])


def _by_onednn(packed: Tensor, inputs: Tensor) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise.default
    product: Tensor = linear(inputs, packed, None, "none", [], "")
    return product
