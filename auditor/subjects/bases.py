"""Keeps a worker's last base model loaded, for the next adapter that has the same one."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_MOST_FLOAT32_PARAMETERS = 1e9
"""A float32 adapter is merged, into copies of the matrices that it changes. Both must fit."""

_keeping = ContextVar("keeping", default=False)
_kept: dict[Hashable, PreTrainedModel] = {}  # At most one.


@contextmanager
def keeping(wanted: bool) -> Iterator[None]:
    """Outside this, nothing is kept: an audit in a trainer's process must give its memory back."""
    token = _keeping.set(wanted)
    try:
        yield
    finally:
        _keeping.reset(token)


def borrow(key: Hashable, load: Callable[[], PreTrainedModel]) -> tuple[PreTrainedModel, bool]:
    """A model with its own modules, and whether its tensors are shared and must not be written."""
    import torch

    if key not in _kept:
        release()
        model = load()
        is_large = model.num_parameters() > _MOST_FLOAT32_PARAMETERS
        # A quantised weight holds more than its tensor.
        is_plain = all(type(p) is torch.nn.Parameter for p in model.parameters())
        if not (_keeping.get() and is_plain) or (is_large and model.dtype == torch.float32):
            return model, False
        _kept[key] = model
    base = _kept[key]
    views = {id(p): torch.nn.Parameter(p.data, p.requires_grad) for p in base.parameters()}
    return deepcopy(base, views), True


def release() -> None:
    """Before any other model is loaded: two may not fit."""
    if _kept:
        _kept.clear()
        gc.collect()
