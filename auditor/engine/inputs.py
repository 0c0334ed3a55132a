"""What a row may hold besides token ids."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from auditor.core.records import Floats


class Vector(int):
    """An input embedding that stands in a row of ids.

    As an integer it is a negative hash of its values. So rows with the same thoughts are equal, and
    share their prefill and their cache just as rows of tokens do.
    """

    values: Tensor
    """[width], in float32 on the CPU."""

    def __new__(cls, values: Tensor | Floats) -> Self:
        copied = torch.as_tensor(values).to("cpu", torch.float32, copy=True)
        digest = hashlib.blake2b(copied.numpy().tobytes(), digest_size=7).digest()
        vector = super().__new__(cls, -1 - int.from_bytes(digest))
        vector.values = copied
        return vector


def vectors_in(tokens: Iterable[int]) -> dict[int, Tensor]:
    return {token: token.values for token in tokens if isinstance(token, Vector)}


@dataclass(frozen=True)
class Patch:
    """Changes a row's states at one layer, over a range of its positions."""

    layer: int
    positions: range
    vector: Vector
    adds: bool = False
    """Add the vector, rather than put it in the state's place."""

    def until(self, end: int) -> "Patch":
        return replace(self, positions=range(self.positions.start, min(self.positions.stop, end)))

    def apply(self, states: Tensor, end: int) -> None:
        """In place, to the states [tokens, width] of the positions just before `end`."""
        first = end - len(states)
        part = states[max(self.positions.start - first, 0) : max(self.positions.stop - first, 0)]
        if len(part):
            values = self.vector.values.to(part)
            part.copy_(part + values if self.adds else values)


Patches = tuple[Patch, ...]
"""Applied in order."""


def first_difference(some: Patches, others: Patches, end: int) -> int:
    """The first position that they change differently, or else `end`."""

    def at(position: int, patches: Patches) -> list[tuple[int, Vector, bool]]:
        return [(p.layer, p.vector, p.adds) for p in patches if position in p.positions]

    edges = {edge for p in some + others for edge in (p.positions.start, p.positions.stop)}
    return min([end, *(edge for edge in edges if at(edge, some) != at(edge, others))])
