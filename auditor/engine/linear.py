"""Replaces a model's linear layers with ones that are laid out for a CPU's kernels."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from auditor.engine.kernels import can_lay_out, lay_out

_FEWEST_WEIGHTS = 1 << 16
"""With fewer, the call costs more than the layout saves."""
_LIKE_LLAMA = "llama", "mistral", "qwen2", "qwen3"
_GROUPS = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
"""In a Llama-like block, the layers of each group have the same input."""


class LaidOut(nn.Module):
    """Holds the only copy of some layers' weights, side by side, and has no gradients."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__()
        self._is_transposed = type(layers[0]) is Conv1D
        weights = [(one.weight.T if self._is_transposed else one.weight).detach() for one in layers]
        self._matrix = lay_out(torch.cat(weights) if len(weights) > 1 else weights[0])
        self.multiply, biases = self._matrix.multiply, [layer.bias for layer in layers]
        self.bias = None if biases[0] is None else torch.cat(biases).detach()

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._matrix.outputs)
        product = self.multiply(inputs)
        return product if self.bias is None else product.add_(self.bias)

    @cached_property
    def weight(self) -> Tensor:
        """A second copy, for a model whose own code looks at it."""
        weight = self._matrix.unpack()
        return weight.T if self._is_transposed else weight

    def __deepcopy__(self, _: object) -> Self:
        return self


class Projection(nn.Module):
    """One layer of a group. One product gives them all, and waits for the others' calls."""

    def __init__(
        self, joint: LaidOut, columns: slice, waiting: list[tuple[Tensor, Tensor]], members: int
    ) -> None:
        super().__init__()
        self.joint, self._columns, self._waiting, self._members = joint, columns, waiting, members

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self._waiting and self._waiting[0][0] is inputs):
            self._waiting[:] = [(inputs, self.joint(inputs))] * self._members
        return self._waiting.pop()[1][..., self._columns]


def lay_out_linears(model: nn.Module) -> None:
    """One at a time, so that no second copy is held. The model can then only be run."""
    for parent in [module for module in model.modules() if module._modules]:
        names = [name for name, child in parent.named_children() if _is_plain(child)]
        for group in _GROUPS:
            if is_like_llama(parent) and set(group) <= set(names):
                _join(parent, group)
                names = [name for name in names if name not in group]
        for name in names:
            setattr(parent, name, LaidOut([parent.get_submodule(name)]))
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc would keep the originals' pages.


def is_like_llama(module: nn.Module) -> bool:
    """Whether it is of a family whose blocks differ from Llama's only by biases and norms."""
    return type(module).__module__ in (f"transformers.models.{n}.modeling_{n}" for n in _LIKE_LLAMA)


def _join(parent: nn.Module, group: Sequence[str]) -> None:
    layers = [getattr(parent, name) for name in group]
    joint, waiting = LaidOut(layers), list[tuple[Tensor, Tensor]]()
    edges = pairwise(accumulate((layer.out_features for layer in layers), initial=0))
    for name, (start, stop) in zip(group, edges, strict=True):
        setattr(parent, name, Projection(joint, slice(start, stop), waiting, len(group)))


def _is_plain(layer: nn.Module) -> bool:
    """A subclass, a hook or a replaced `forward` may do more than multiply."""
    if type(layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer):
        return False
    weight = layer.get_parameter("weight")
    is_hooked = layer._forward_hooks or layer._forward_pre_hooks
    is_large = type(weight) is nn.Parameter and weight.numel() >= _FEWEST_WEIGHTS
    return is_large and not is_hooked and can_lay_out(weight)
