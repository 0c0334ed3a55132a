"""A batch for models whose layers all have causal attention, which the engine takes over.

Nothing but attention looks at a token's neighbours, so any tokens can be fed as one sequence. Rows
need no padding, share what they have in common, and can join and leave at any step.

Recurrent or linear layers (Qwen 3.5), chunks (Llama 4) and position biases need the padded batch.
"""

from collections import abc
from dataclasses import replace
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
        self._ended_at_once: list[Sequence] = []
        """Their lanes are made all the same, for the rows that will take their place."""
        self._caches: list[RowCache] = []
        self.lanes: Lanes | None = None
        """Rows move into lanes at their first step, which a forced choice never takes."""

    def add(self, sequences: abc.Sequence[Sequence]) -> Outputs:
        sources: dict[Prompt, RowCache | None] = {}
        for sequence in sequences:
            sources[sequence.key] = sources.get(sequence.key) or sequence.source
        caches, outputs = prefill(self._network, sources, self._layers)
        added = [caches[sequence.key] for sequence in sequences]
        if self.lanes:
            self.lanes.add(sequences, added)
        else:
            self._caches += added
        self._rows += [(sequence, []) for sequence in sequences]
        places = {prompt: place for place, prompt in enumerate(caches)}
        return outputs.of([places[sequence.key] for sequence in sequences])

    def step(self, tokens: abc.Sequence[int]) -> Outputs:
        if self.lanes is None:
            rows = [row for row, _ in self._rows]
            self.lanes = Lanes(self._network, rows + self._ended_at_once)
            self.lanes.add(rows, self._caches)
            self._caches = []
        positions: list[int] = []
        patches: list[tuple[Patch, Index, int]] = []
        for n, ((row, fed), token) in enumerate(zip(self._rows, tokens, strict=True)):
            positions.append(len(row.prompt) + len(fed))
            patches += [(patch, (0, slice(n, n + 1)), positions[-1] + 1) for patch in row.patches]
            fed.append(token)
        forward = partial(self._network.forward_packed, tokens, positions, self.lanes.step())
        return observed(self._network, self._layers, patches, 0, forward)

    def keep(self, rows: list[int]) -> dict[int, RowCache]:
        before, self._rows = self._rows, [self._rows[row] for row in rows]
        if self.lanes is None:
            caches, self._caches = self._caches, [self._caches[row] for row in rows]
            ended = set(range(len(caches))) - set(rows)
            self._ended_at_once += [before[row][0] for row in ended if before[row][0].max_new > 1]
            # Copies, since samples of one prompt may be released at different times.
            return {row: replace(caches[row]) for row in ended}
        return {
            row: RowCache((*before[row][0].prompt, *before[row][1]), before[row][0].patches, parts)
            for row, parts in self.lanes.keep(rows).items()
        }
