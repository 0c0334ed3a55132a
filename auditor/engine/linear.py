"""Linear layers whose weights are laid out in advance for a CPU's matrix kernels.

Torch's default lays a matrix out again in every call, which is half of a small batch's time. The
price is a second copy of the weights. Nothing here has gradients.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_FEWEST_WEIGHTS = 1 << 16
"""With fewer, the call costs more than the layout saves."""
_MOST_BYTES = 2 << 30
_USUAL_ROWS = 32

# oneDNN and torch each keep a kernel for 1,024 shapes, and a batch's rows are part of its shape.
# That many take up to a gigabyte.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

_laid_out: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
"""By a matrix's address, for copies of a model that share their weights."""


class Linears:
    def __init__(self, model: nn.Module) -> None:
        """The model's weights must not change after this."""
        self._forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
        sizes: dict[int, int] = {}
        for module, weight in _matrices(model):
            sizes[weight.data_ptr()] = weight.nbytes
            if sum(sizes.values()) > _MOST_BYTES:
                break
            self._forwards[module] = partial(_multiply, _lay_out(weight), module.bias)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        for module, forward in self._forwards.items():
            vars(module)["forward"] = forward
        try:
            yield
        finally:
            for module in self._forwards:
                del vars(module)["forward"]


def _matrices(model: nn.Module) -> Iterator[tuple[nn.Module, Tensor]]:
    """Each as [outputs, inputs]. A subclass, or a replaced `forward`, may do more than multiply."""
    for module in model.modules() if torch.backends.mkldnn.is_available() else ():
        if type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module):
            weight = module.get_parameter("weight")
            is_plain = type(weight) is nn.Parameter and weight.dtype == torch.float32
            if is_plain and weight.is_cpu and weight.numel() >= _FEWEST_WEIGHTS:
                yield module, weight.detach() if type(module) is nn.Linear else weight.detach().T


def _lay_out(weight: Tensor) -> Tensor:
    known = _laid_out.get(weight.data_ptr())
    if known is not None and torch.equal(known.to_dense(), weight):
        return known
    laid_out: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)
    _laid_out[weight.data_ptr()] = laid_out
    return laid_out


def _multiply(weight: Tensor, bias: object, inputs: Tensor) -> Tensor:
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], len(weight))
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, "none", [], ""
    )
    return product
