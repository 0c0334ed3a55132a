"""The loop over a batch's steps: sample, retire the rows that have ended, and feed the rest."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from auditor.core.records import Capture
from auditor.engine.batch import Batch, Outputs
from auditor.engine.inputs import Vector
from auditor.engine.lanes import Lanes
from auditor.engine.rows import Completion, Row, Sequence, Thought
from auditor.engine.sampling import NextInput, Step


class Decoding:
    def __init__(
        self,
        new_batch: Callable[[], Batch],
        rule: NextInput,
        capture: Capture | None,
        keep_cache: bool,
    ) -> None:
        self._new_batch, self._rule = new_batch, rule
        self._capture, self._keep_cache = capture, keep_cache
        self.clear()

    def clear(self) -> None:
        """Drops every row, and frees the batch's memory."""
        self._batch = self._new_batch()
        self._rows: list[Row] = []
        self._outputs: list[Outputs] = []
        self.live: list[int] = []
        """The rows' indices."""

    @property
    def lanes(self) -> Lanes | None:
        return self._batch.lanes

    @torch.inference_mode()
    def advance(self, joining: Mapping[int, Sequence]) -> dict[int, Completion]:
        """Goes on until some rows end, and gives those."""
        if joining:
            self._admit(joining)
        batch, ended = self._batch, dict[int, Completion]()
        while not ended:
            outputs, rows = Outputs.joined(self._outputs), self._rows
            logits, draws = _restrict(outputs.logits, rows), [row.draw() for row in rows]
            step = self._rule(logits, outputs.hidden, draws)
            tokens, thoughts = step.tokens.tolist(), _thoughts(step)
            goes_on = [row.advance(tokens[i], thoughts.get(i)) for i, row in enumerate(rows)]
            going = _filling_gaps(goes_on)
            caches = batch.keep(going) if len(going) < len(rows) else {}
            for i in (i for i, goes in enumerate(goes_on) if not goes):
                ended[self.live[i]] = done = rows[i].completion
                done.cache = caches.get(i) if self._keep_cache else None
            if not going:
                self.clear()
                break
            self._rows, self.live = [rows[i] for i in going], [self.live[i] for i in going]
            self._outputs = [
                batch.step([thoughts[i].vector if thoughts else tokens[i] for i in going])
            ]
            for row, state in zip(self._rows, self._outputs[0].states, strict=True):
                row.observe(state)
        return ended

    def _admit(self, joining: Mapping[int, Sequence]) -> None:
        sequences = list(joining.values())
        outputs = self._batch.add(sequences)
        origins = zip(sequences, outputs.states, strict=True)
        self._rows += [Row(sequence, origin, self._capture) for sequence, origin in origins]
        self._outputs.append(outputs)
        self.live = [*self.live, *joining]


def _filling_gaps(goes_on: list[bool]) -> list[int]:
    """The rows that go on, in the order that moves the fewest."""
    count = sum(goes_on)
    last = (row for row in range(count, len(goes_on)) if goes_on[row])
    return [row if goes_on[row] else next(last) for row in range(count)]


def _thoughts(step: Step) -> dict[int, Thought]:
    if step.vectors is None or step.candidates is None:
        return {}
    weights, ids = (map(tuple, part.tolist()) for part in step.candidates)
    return dict(enumerate(map(Thought, map(Vector, step.vectors.cpu()), ids, weights)))


def _restrict(logits: Tensor, rows: list[Row]) -> Tensor:
    if pairs := [(index, token) for index, row in enumerate(rows) for token in row.allowed]:
        owners, tokens = torch.tensor(pairs, device=logits.device).T
        kept = logits[owners, tokens]
        logits.index_fill_(0, owners.unique(), -torch.inf)[owners, tokens] = kept
    return logits
