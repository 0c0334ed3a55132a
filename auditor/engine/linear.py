"""Lends a model's linear layers faster kernels, at the price of a second copy of their weights."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from auditor.engine.kernels import Matrix, lay_out

_FEWEST_WEIGHTS = 1 << 16
"""With fewer, the call costs more than the layout saves."""
_MOST_BYTES = 2 << 30

_laid_out: WeakValueDictionary[tuple[object, ...], Matrix] = WeakValueDictionary()
"""For copies of a model that share their weights."""


class Linears:
    def __init__(self, model: nn.Module) -> None:
        """The model's weights must not change after this."""
        self._forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
        sizes: dict[int, int] = {}
        for module in _plain_layers(model):
            matrix = _matrix_of(module)
            sizes[id(matrix)] = matrix.nbytes
            if sum(sizes.values()) > _MOST_BYTES:
                break
            self._forwards[module] = partial(_multiply, matrix, cast(nn.Linear, module).bias)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        for module, forward in self._forwards.items():
            vars(module)["forward"] = forward
        try:
            yield
        finally:
            for module in self._forwards:
                del vars(module)["forward"]


def _plain_layers(model: nn.Module) -> Iterator[nn.Module]:
    """A subclass, or a replaced `forward`, may do more than multiply."""
    for module in model.modules() if torch.backends.mkldnn.is_available() else ():
        if type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module):
            weight = module.get_parameter("weight")
            is_plain = type(weight) is nn.Parameter and weight.dtype == torch.float32
            if is_plain and weight.is_cpu and weight.numel() >= _FEWEST_WEIGHTS:
                yield module


def _matrix_of(module: nn.Module) -> Matrix:
    stored = module.get_parameter("weight").detach()
    weight = stored if type(module) is nn.Linear else stored.T
    # The same address may hold other values by now.
    key = weight.data_ptr(), weight.shape, zlib.crc32(stored.contiguous().numpy().data)
    return _laid_out.get(key) or _laid_out.setdefault(key, lay_out(weight))


def _multiply(matrix: Matrix, bias: Tensor | None, inputs: Tensor) -> Tensor:
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], matrix.outputs)
    product = matrix.multiply(inputs)
    return product if bias is None else product.add_(bias.detach())
