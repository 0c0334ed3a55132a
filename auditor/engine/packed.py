"""A batch for models whose layers all have plain causal attention, which the engine takes over.

Nothing but attention looks at a token's neighbours, so any tokens can be fed as one sequence. Rows
need no padding, share what they have in common, and can join and leave at any step.
"""

from collections.abc import Sequence
from functools import partial

from auditor.engine.batch import Outputs, Place, Prompt, observed
from auditor.engine.cache import RowCache
from auditor.engine.inputs import Patch
from auditor.engine.lanes import Lanes
from auditor.engine.network import Network
from auditor.engine.prefill import prefill
from auditor.records import Ids


class PackedBatch:
    def __init__(self, network: Network, layers: Ids) -> None:
        self._network, self._layers = network, layers
        self._rows: list[tuple[Prompt, list[int]]] = []
        """Each with the tokens fed since."""
        self._held: Lanes | list[RowCache] = []
        """Rows move into lanes at their first step, which a forced choice never takes."""

    def add(self, prompts: Sequence[Prompt], sources: Sequence[RowCache | None]) -> Outputs:
        distinct = dict(zip(prompts, sources, strict=True))
        caches, outputs = prefill(self._network, distinct, self._layers)
        self._held = [*map(self.row_cache, range(len(self._rows))), *(caches[p] for p in prompts)]
        self._rows += [(prompt, []) for prompt in prompts]
        places = {prompt: place for place, prompt in enumerate(caches)}
        return outputs.of([places[prompt] for prompt in prompts])

    def step(self, tokens: Sequence[int]) -> Outputs:
        if isinstance(self._held, list):
            prompts = (prompt for prompt, _ in self._rows)
            self._held = Lanes(self._network, list(zip(prompts, self._held, strict=True)))
        positions: list[int] = []
        patches: list[tuple[Patch, Place, int]] = []
        for row, (((ids, own), fed), token) in enumerate(zip(self._rows, tokens, strict=True)):
            positions.append(len(ids) + len(fed))
            patches += [(patch, (0, slice(row, row + 1)), positions[-1] + 1) for patch in own]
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
        (ids, patches), fed = self._rows[row]
        return RowCache((*ids, *fed), patches, self._held.parts(row, copy))
