"""A cache layer that takes new tokens without copying the old ones."""

import torch
from torch import Tensor
from transformers import DynamicLayer

SPARE = 32
"""The tokens that it leaves room for, each time that it has to move."""


class RoomyLayer(DynamicLayer):
    """Its keys and values are views of longer tensors, each [rows, heads, tokens, size]."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._hold((keys, values), length)

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: object, **__: object
    ) -> tuple[Tensor, Tensor]:
        assert self.keys is not None
        assert self.values is not None
        start, new = self.keys.shape[2], (key_states, value_states)
        end, room = start + key_states.shape[2], self._room
        if not room or end > room[0].shape[2]:
            pairs = zip((self.keys, self.values), new, strict=True)
            room = tuple(torch.cat([old, own, _blank(own)], dim=2) for old, own in pairs)
        else:
            for whole, own in zip(room, new, strict=True):
                whole[:, :, start:end] = own
        return self._hold(room, end)

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        super().reorder_cache(beam_idx)
        self._room: tuple[Tensor, ...] = ()  # The keys and values are now tensors of their own.

    def _hold(self, room: tuple[Tensor, ...], length: int) -> tuple[Tensor, Tensor]:
        keys, values = (whole[:, :, :length] for whole in room)
        self.keys, self.values, self._room = keys, values, room
        return keys, values


def _blank(like: Tensor) -> Tensor:
    return like.new_empty(*like.shape[:2], SPARE, like.shape[3])
