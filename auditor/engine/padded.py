"""A batch for any architecture: a rectangle of rows, with the model's own attention and cache.

Rows are padded on the left and have no gaps, which is the only layout that sliding windows,
position biases and recurrent layers all read correctly. None can join later, or be branched from.
"""

from collections import abc

import torch
from torch import Tensor
from transformers import Cache

from auditor.core.records import Ids
from auditor.engine.batch import Outputs, observed
from auditor.engine.cache import RowCache
from auditor.engine.inputs import vectors_in
from auditor.engine.network import Network
from auditor.engine.rows import Sequence


class PaddedBatch:
    lanes = None

    def __init__(self, network: Network, layers: Ids, use_cache: bool) -> None:
        self._network, self._layers, self._use_cache = network, layers, use_cache
        self._cache: Cache | None = None

    def add(self, sequences: abc.Sequence[Sequence]) -> Outputs:
        prompts = [sequence.key for sequence in sequences]
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        self._ids, self._mask = left_pad(self._network, [ids for ids, _ in distinct])
        self._vectors = vectors_in(token for ids, _ in distinct for token in ids)
        self._patches = [patches for _, patches in distinct]
        outputs, rows = self._run(self._ids), [distinct[prompt] for prompt in prompts]
        if len(distinct) < len(prompts):
            self.keep(rows)
        return outputs.of(rows)

    def step(self, tokens: abc.Sequence[int]) -> Outputs:
        column = self._network.tensor(tokens)[:, None]
        self._vectors |= vectors_in(tokens)
        self._ids = torch.cat([self._ids, column], dim=1)
        self._mask = torch.cat([self._mask, torch.ones_like(column)], dim=1)
        return self._run(self._ids if self._cache is None else column)

    def keep(self, rows: list[int]) -> dict[int, RowCache]:
        index = self._network.tensor(rows)
        if self._cache is not None and rows:
            # Unlike batch_select_indices, this also moves recurrent state.
            self._cache.reorder_cache(index)  # type: ignore[arg-type]
        self._ids, self._mask = self._ids[index], self._mask[index]
        self._patches = [self._patches[row] for row in rows]
        return {}

    def _run(self, ids: Tensor) -> Outputs:
        network = self._network

        def forward() -> Tensor:
            inputs = network.embed(ids, self._vectors)
            logits, self._cache = network.forward(inputs, self._mask, self._cache, self._use_cache)
            return logits

        lengths = self._mask.sum(dim=1).tolist() if any(self._patches) else []
        patches = [(p, row, lengths[row]) for row, own in enumerate(self._patches) for p in own]
        return observed(network, self._layers, patches, (slice(None), -1), forward)


def left_pad(network: Network, rows: abc.Sequence[Ids]) -> tuple[Tensor, Tensor]:
    """Ids and mask, each [rows, longest]."""
    width = max(map(len, rows))
    ids = [(0,) * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return network.tensor(ids), network.tensor(mask)
