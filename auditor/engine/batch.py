"""Rows that go through the model together, and their cache.

Rows are always padded on the left and have no gaps, which is the only layout that sliding windows,
position biases and recurrent layers all read correctly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer

from auditor.engine.cache import SPARE, RoomyLayer
from auditor.engine.inputs import Patches, Vector
from auditor.engine.network import Network
from auditor.records import Ids


@dataclass(frozen=True)
class RowCache:
    """One row's keys and values by layer, each [heads, tokens, size], without padding."""

    ids: Ids
    layers: list[tuple[Tensor, Tensor]]
    patches: Patches = ()

    def shared_with(self, ids: Ids, patches: Patches) -> int:
        pairs = zip(self.ids, ids, strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return min([same, *(patch.positions.start for patch in {*patches} ^ {*self.patches})])


class Batch:
    """After each call, `logits` and `states` describe every row's last position."""

    logits: Tensor
    """[rows, vocabulary]"""
    states: Tensor
    """[rows, layers, width], at the given layers."""
    hidden: Tensor
    """[rows, width], after the final norm."""

    def __init__(
        self,
        network: Network,
        rows: Sequence[tuple[Ids, Patches]],
        sources: Sequence[RowCache | None],
        layers: tuple[int, ...],
        use_cache: bool,
    ) -> None:
        """Prefills each distinct row once, taking what it can from that row's source."""
        self._network, self._layers, self._use_cache = network, layers, use_cache
        distinct = dict(zip(rows, sources, strict=True))
        # Every row feeds the same number of tokens, so one with more in its source reuses less.
        fed = max(
            max(1, len(ids) - (source.shared_with(ids, patches) if source else 0))
            for (ids, patches), source in distinct.items()
        )
        self._ids, self._mask = left_pad(network, [ids for ids, _ in distinct])
        self._vectors = vectors_in(token for ids, _ in distinct for token in ids)
        self._patches = [patches for _, patches in distinct]
        self._cache = self._assemble(distinct, fed) if fed < self._mask.shape[1] else None
        self._run(self._ids[:, -fed:])
        position = {row: index for index, row in enumerate(distinct)}
        if len(distinct) < len(rows):
            self.select([position[row] for row in rows])

    def step(self, tokens: Sequence[int]) -> None:
        """Feeds each row one token, or one `Vector`."""
        column = self._network.tensor(tokens)[:, None]
        self._vectors |= vectors_in(tokens)
        self._ids = torch.cat([self._ids, column], dim=1)
        self._mask = torch.cat([self._mask, torch.ones_like(column)], dim=1)
        self._run(self._ids if self._cache is None else column)

    def select(self, rows: Sequence[int]) -> None:
        """Keeps, drops or copies rows."""
        index = self._network.tensor(rows)
        if self._cache is not None:
            # Unlike batch_select_indices, this also moves recurrent state.
            self._cache.reorder_cache(index)  # type: ignore[arg-type]
        self._ids, self._mask = self._ids[index], self._mask[index]
        self.logits, self.hidden = self.logits[index], self.hidden[index]
        self.states, self._patches = self.states[index], [self._patches[row] for row in rows]

    def row_cache(self, row: int, copy: bool = False) -> RowCache | None:
        """A row to branch from, or None if this cache has forgotten or merged earlier tokens.

        Copy it if the batch will go on, or it would keep this step's whole cache alive.
        """
        cache, width = self._cache, self._mask.shape[1]
        if type(cache) is not DynamicCache:
            return None
        start = width - int(self._mask[row].sum())
        layers = []
        for layer in cache.layers:
            is_whole = type(layer) in (DynamicLayer, RoomyLayer)  # Other subclasses forget tokens.
            if not (
                is_whole and isinstance(layer, DynamicLayer) and layer.get_seq_length() == width
            ):
                return None
            assert layer.keys is not None
            assert layer.values is not None
            keys, values = layer.keys[row, :, start:], layer.values[row, :, start:]
            layers.append((keys.clone(), values.clone()) if copy else (keys, values))
        return RowCache(tuple(self._ids[row, start:].tolist()), layers, self._patches[row])

    def _run(self, ids: Tensor) -> None:
        network = self._network
        patches = [(row, patch) for row, own in enumerate(self._patches) for patch in own]
        lengths = self._mask.sum(dim=1).tolist() if patches else []

        def visit(layer: int, states: Tensor) -> Tensor:
            for row, patch in patches:
                if patch.layer == layer:
                    patch.apply(states[row], lengths[row])
            return states[:, -1].clone()

        taps = {*self._layers, network.depth, *(patch.layer for _, patch in patches)}
        with network.tapped(taps, visit) as taken:
            self.logits, self._cache = network.forward(
                network.embed(ids, self._vectors), self._mask, self._cache, self._use_cache
            )
        self.hidden = taken[network.depth]
        states = [taken[layer].float() for layer in self._layers]
        self.states = torch.stack(states, dim=1) if states else self.hidden[:, None][:, :0]

    def _assemble(self, rows: dict[tuple[Ids, Patches], RowCache | None], fed: int) -> Cache:
        """A cache of all but each row's last `fed` tokens, shifted so that ragged cuts line up."""
        width = self._mask.shape[1] - fed
        parts = [
            (row, source, len(ids) - fed)
            for row, ((ids, _), source) in enumerate(rows.items())
            if source and len(ids) > fed
        ]
        cache = DynamicCache(config=self._network.model.config)
        for layer, example in enumerate(parts[0][1].layers):
            room = width + fed + SPARE
            keys, values = (t.new_zeros(len(rows), t.shape[0], room, t.shape[2]) for t in example)
            for row, source, kept in parts:
                keys[row, :, width - kept : width] = source.layers[layer][0][:, :kept]
                values[row, :, width - kept : width] = source.layers[layer][1][:, :kept]
            cache.layers[layer : layer + 1] = [RoomyLayer(keys, values, width)]
        return cache


def vectors_in(tokens: Iterable[int]) -> dict[int, Tensor]:
    return {token: token.values for token in tokens if isinstance(token, Vector)}


def left_pad(network: Network, rows: Sequence[Ids]) -> tuple[Tensor, Tensor]:
    """Ids and mask, each [rows, longest]."""
    width = max(map(len, rows))
    ids = [(0,) * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return network.tensor(ids), network.tensor(mask)
