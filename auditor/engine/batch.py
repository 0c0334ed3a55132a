"""Rows that go through the model together: what either layout of them offers."""

from collections import abc
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from auditor.core.records import Ids
from auditor.engine.cache import RowCache
from auditor.engine.inputs import Patch
from auditor.engine.lanes import Lanes
from auditor.engine.network import Network
from auditor.engine.rows import Sequence

Index = int | tuple[int | slice | Tensor, ...]
"""An index into a pass's states [rows, tokens, width]."""


@dataclass(frozen=True)
class Outputs:
    """What the model gave at each row's last position."""

    logits: Tensor
    """[rows, vocabulary]"""
    states: Tensor
    """[rows, layers, width], at the layers asked for."""
    hidden: Tensor
    """[rows, width], after the final norm."""

    def of(self, rows: list[int]) -> "Outputs":
        if rows == list(range(len(self.logits))):
            return self
        return Outputs(self.logits[rows], self.states[rows], self.hidden[rows])

    @staticmethod
    def joined(parts: abc.Sequence["Outputs"]) -> "Outputs":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.logits, part.states, part.hidden) for part in parts), strict=True)
        return Outputs(*map(torch.cat, columns))


class Batch(Protocol):
    @property
    def lanes(self) -> Lanes | None:
        """Where more rows can join, if any can."""

    def add(self, sequences: abc.Sequence[Sequence]) -> Outputs:
        """Reads each distinct prompt once, and appends a row for each. Gives the new rows'."""

    def step(self, tokens: abc.Sequence[int]) -> Outputs:
        """Feeds each row one token or `Vector`, at most `max_new` times."""

    def keep(self, rows: list[int]) -> dict[int, RowCache]:
        """Leaves only these rows, in this order. Each one that moves costs a copy.

        Gives the others' caches, if this layout can be branched from.
        """


def observed(
    network: Network,
    layers: Ids,
    patches: abc.Sequence[tuple[Patch, Index, int]],
    ends: Index,
    forward: abc.Callable[[], Tensor],
) -> Outputs:
    """Of one forward pass. With a patch come its row's tokens, and the position after them."""

    def visit(layer: int, states: Tensor) -> Tensor:
        for patch, place, end in patches:
            if patch.layer == layer:
                patch.apply(states[place], end)
        return states[ends].clone()

    taps = {*layers, network.depth, *(patch.layer for patch, _, _ in patches)}
    with network.tapped(taps, visit) as taken:
        logits = forward()
    hidden = taken[network.depth]
    states = [taken[layer].to(network.device, torch.float32) for layer in layers]
    return Outputs(logits, torch.stack(states, dim=1) if states else hidden[:, None][:, :0], hidden)
