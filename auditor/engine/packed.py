"""A batch for models whose layers all have causal attention, which the engine takes over.

Nothing but attention looks at a token's neighbours, so any tokens can be fed as one sequence. Rows
need no padding, share what they have in common, and can join and leave at any step.

Recurrent or linear layers (Qwen 3.5), attention sinks (gpt-oss), capped scores (Gemma 2), chunks
(Llama 4) and position biases need the padded batch. While rows join, old and new caches coexist
with those of finished rows, and can take 2.5 times the budget.
"""

from collections import abc
from functools import partial

from auditor.core.records import Ids
from auditor.engine.batch import Index, Outputs, observed
from auditor.engine.cache import RowCache
from auditor.engine.inputs import Patch
from auditor.engine.lanes import Lanes
from auditor.engine.network import Network
from auditor.engine.prefill import prefill
from auditor.engine.rows import Prompt, Sequence


class PackedBatch:
    def __init__(self, network: Network, layers: Ids) -> None:
        self._network, self._layers = network, layers
        self._rows: list[tuple[Sequence, list[int]]] = []
        """Each with the tokens fed since."""
        self._held: Lanes | list[RowCache] = []
        """Rows move into lanes at their first step, which a forced choice never takes."""

    def add(self, sequences: abc.Sequence[Sequence]) -> Outputs:
        sources: dict[Prompt, RowCache | None] = {}
        for sequence in sequences:
            sources[sequence.key] = sources.get(sequence.key) or sequence.source
        caches, outputs = prefill(self._network, sources, self._layers)
        earlier = [self.row_cache(row) for row in range(len(self._rows))]
        self._held = earlier + [caches[sequence.key] for sequence in sequences]
        self._rows += [(sequence, []) for sequence in sequences]
        places = {prompt: place for place, prompt in enumerate(caches)}
        return outputs.of([places[sequence.key] for sequence in sequences])

    def step(self, tokens: abc.Sequence[int]) -> Outputs:
        if isinstance(self._held, list):
            self._held = Lanes(self._network, [row for row, _ in self._rows], self._held)
        positions: list[int] = []
        patches: list[tuple[Patch, Index, int]] = []
        for n, ((row, fed), token) in enumerate(zip(self._rows, tokens, strict=True)):
            positions.append(len(row.prompt) + len(fed))
            patches += [(patch, (0, slice(n, n + 1)), positions[-1] + 1) for patch in row.patches]
            fed.append(token)
        forward = partial(self._network.forward_packed, tokens, positions, self._held.step())
        return observed(self._network, self._layers, patches, 0, forward)

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        if isinstance(self._held, list):
            self._held = [self._held[row] for row in rows]
        else:
            self._held.keep(rows)

    def row_cache(self, row: int, copy: bool = False) -> RowCache:
        if isinstance(self._held, list):
            return self._held[row]
        sequence, fed = self._rows[row]
        return RowCache((*sequence.prompt, *fed), sequence.patches, self._held.parts(row, copy))
