"""A cache layer that takes new tokens, and drops rows, without moving all that it holds."""

import torch
from torch import Tensor
from transformers import DynamicLayer

SPARE = 32
"""The tokens that it leaves room for, each time that it has to move."""


class RoomyLayer(DynamicLayer):
    """Its keys and values are views of longer tensors, each [rows, heads, tokens, size]."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(keys, values)
        self._hold([keys, values], length)

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: object, **__: object
    ) -> tuple[Tensor, Tensor]:
        start, end, room = self._length, self._length + key_states.shape[2], self._room
        if (lacking := end - room[0].shape[2]) > 0:
            room = [torch.nn.functional.pad(whole, (0, 0, 0, lacking + SPARE)) for whole in room]
        for whole, new in zip(room, (key_states, value_states), strict=True):
            whole[:, :, start:end] = new
        return self._hold(room, end)

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        """This overwrites rows, so copy any that is to outlive it."""
        count, room = len(beam_idx), self._room
        if count > len(room[0]):
            self._hold([whole[beam_idx] for whole in room], self._length)
            return
        moved = (beam_idx != torch.arange(count, device=beam_idx.device)).nonzero()[:, 0]
        for whole in room:
            whole[moved] = whole[beam_idx[moved]]
        self._hold([whole[:count] for whole in room], self._length)

    def _hold(self, room: list[Tensor], length: int) -> tuple[Tensor, Tensor]:
        self._room, self._length = room, length
        self.keys, self.values = keys, values = room[0][:, :, :length], room[1][:, :, :length]
        return keys, values
