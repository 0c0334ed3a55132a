"""Replaces a model's linear layers with ones that are laid out for a CPU's kernels."""

from functools import cached_property
from typing import Self

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from auditor.engine.kernels import can_lay_out, lay_out

_FEWEST_WEIGHTS = 1 << 16
"""With fewer, the call costs more than the layout saves."""


class LaidOut(nn.Module):
    """Holds the only copy of a layer's weights, and has no gradients."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        stored = layer.get_parameter("weight").detach()
        self._is_transposed = type(layer) is Conv1D
        self._matrix = lay_out(stored.T if self._is_transposed else stored)
        self.multiply = self._matrix.multiply
        self.bias = layer.get_parameter("bias").detach() if layer.bias is not None else None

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


def lay_out_linears(model: nn.Module) -> None:
    """One at a time, so that memory only falls. The model can't be trained or saved after this."""
    for parent in [module for module in model.modules() if module._modules]:
        for name in [name for name, child in parent.named_children() if _is_plain(child)]:
            setattr(parent, name, LaidOut(parent.get_submodule(name)))


def _is_plain(layer: nn.Module) -> bool:
    """A subclass, a hook or a replaced `forward` may do more than multiply."""
    if type(layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer):
        return False
    weight = layer.get_parameter("weight")
    is_hooked = layer._forward_hooks or layer._forward_pre_hooks
    is_large = type(weight) is nn.Parameter and weight.numel() >= _FEWEST_WEIGHTS
    return is_large and not is_hooked and can_lay_out(weight)
