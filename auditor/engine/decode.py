"""Decodes sequences in batches that fit a token budget, pooling states on the way."""

from collections import abc
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from auditor.engine.batch import Batch, RowCache, left_pad, vectors_in
from auditor.engine.inputs import Patches, Vector
from auditor.engine.network import Network
from auditor.engine.rows import Completion, Row, Sequence, Thought, as_states
from auditor.engine.sampling import NextInput, Step
from auditor.engine.selfcheck import safe_shortcuts
from auditor.errors import AuditorError
from auditor.records import Capture, Ids, States
from probes import chunk_sums

T = TypeVar("T")
_LONG_PROMPT = 200
"""Such a prompt keeps a CPU busy by itself, and padding it to a batch's longest is only waste."""


class Engine:
    def __init__(
        self, model: PreTrainedModel, batch_tokens: int | None = None, passes: int = 1
    ) -> None:
        self.network = Network(model, passes)
        self._budget = batch_tokens or (10_000 if model.device.type == "cpu" else 200_000)
        self.shortcuts = safe_shortcuts(self.network)
        self._prefills_alone = model.device.type == "cpu" and self.shortcuts.branching

    def generate(
        self,
        sequences: abc.Sequence[Sequence],
        rule: NextInput,
        capture: Capture | None = None,
        keep_cache: bool = False,
    ) -> abc.Iterator[dict[int, Completion]]:
        """Yields each batch's completions by index. Branch from their caches, then let them go."""
        for batch in self._in_batches(
            sequences,
            lambda part: self._decode([sequences[i] for i in part], rule, capture, keep_cache),
        ):
            late = [i for i, done in batch.items() if capture and done.states is None]
            if capture and late:
                pairs = [(sequences[i].prompt, batch[i].pooled) for i in late]
                for i, states in zip(late, self.replay(pairs, capture), strict=True):
                    batch[i].states = states
            yield batch
            batch.clear()

    def complete(self, sequences: abc.Sequence[Sequence], rule: NextInput) -> list[Completion]:
        """`generate`, with the completions in the order of the sequences."""
        done = {i: c for batch in self.generate(sequences, rule) for i, c in batch.items()}
        return [done[i] for i in range(len(sequences))]

    def replay(self, pairs: abc.Sequence[tuple[Ids, Ids]], capture: Capture) -> list[States]:
        """The states that decoding would have pooled for each (prompt, tokens), in one pass."""

        def pool(index: int, states: Tensor) -> tuple[Tensor, ...]:
            start = len(pairs[index][0])
            ends = states[-1].clone(), states[start - 1].clone()
            return *chunk_sums(states[start:], capture.chunks), *ends

        replayed = []
        for layers in self.read([p + tokens for p, tokens in pairs], capture.layers, pool):
            sums, counts, last, prompt = zip(*layers, strict=True)
            stacked = torch.stack(sums, dim=1), counts[0], torch.stack(last), torch.stack(prompt)
            replayed.append(as_states(*stacked))
        return replayed

    def read(
        self, rows: abc.Sequence[Ids], layers: Ids, reduce: abc.Callable[[int, Tensor], T]
    ) -> list[list[T]]:
        """By row and layer, `reduce` of the row's index and its states [tokens, width]."""

        @torch.inference_mode()
        def run(part: list[int]) -> list[list[T]]:
            def visit(_: int, states: Tensor) -> list[T]:
                return [reduce(i, s[-len(rows[i]) :]) for i, s in zip(part, states, strict=True)]

            ids, mask = left_pad(self.network, [rows[i] for i in part])
            inputs = self.network.embed(ids, vectors_in(t for i in part for t in rows[i]))
            with self.network.tapped(layers, visit) as taken:
                self.network.forward(inputs, mask, None, use_cache=False)
            return [[taken[layer][row] for layer in layers] for row in range(len(part))]

        return self._in_order([Sequence(row, 0) for row in rows], run)

    def follow(
        self,
        sequences: abc.Sequence[Sequence],
        tokens: Ids,
        reduce: abc.Callable[[int, Tensor], Tensor],
    ) -> Tensor:
        """Feeds every row the same tokens. Gives [rows, tokens, …]: for each token, `reduce` of
        its index and the logits [rows, vocabulary] that precede it."""

        @torch.inference_mode()
        def run(part: list[int]) -> list[Tensor]:
            batch = self._batch([sequences[i] for i in part], ())
            found = [reduce(0, batch.logits)]
            for index, token in enumerate(tokens[:-1], start=1):
                batch.step([token] * len(part))
                found.append(reduce(index, batch.logits))
            return list(torch.stack(found, dim=1))

        return torch.stack(
            self._in_order([replace(s, max_new=len(tokens)) for s in sequences], run)
        )

    def _in_order(
        self, sequences: abc.Sequence[Sequence], run: abc.Callable[[list[int]], list[T]]
    ) -> list[T]:
        done = {
            i: found for batch in self._in_batches(sequences, run) for i, found in batch.items()
        }
        return [done[i] for i in range(len(sequences))]

    def _in_batches(
        self, sequences: abc.Sequence[Sequence], run: abc.Callable[[list[int]], list[T]]
    ) -> abc.Iterator[dict[int, T]]:
        # Sorting puts like lengths together, and a prompt's samples side by side.
        ranks = [(_feeding(s), len(s.prompt), s.prompt) for s in sequences]
        order = sorted(range(len(sequences)), key=ranks.__getitem__)
        while order:
            part: list[int] = []
            most_new = tokens = 0
            for i in order:
                length, most_new = len(sequences[i].prompt), max(most_new, sequences[i].max_new)
                wanted = (len(part) + 1) * (length + most_new)
                feeding, first_length, _ = ranks[order[0]]
                fits = ranks[i][0] == feeding and (self.shortcuts.padding or length == first_length)
                if part and (wanted > self._budget or not fits):
                    break
                part.append(i)
                tokens = wanted
            try:
                batch = dict(zip(part, run(part), strict=True))
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise AuditorError(
                        f"Out of memory on a single sequence of {tokens} tokens. "
                        "Lower max_tokens, or use a larger device."
                    ) from error
                self._budget = tokens // 2
            else:
                order = order[len(part) :]
                yield batch

    def _batch(self, sequences: list[Sequence], layers: Ids) -> Batch:
        rows, sources = [(s.prompt, s.patches) for s in sequences], [s.source for s in sequences]
        distinct = dict.fromkeys(rows)
        is_long = sum(len(ids) for ids, _ in distinct) >= _LONG_PROMPT * len(distinct)
        if self._prefills_alone and is_long and len(distinct) > 1 and not any(sources):
            alone = {row: self._prefilled(*row) for row in distinct}
            sources = [alone[row] for row in rows]
        return Batch(self.network, rows, sources, layers, self.shortcuts.cache)

    def _prefilled(self, ids: Ids, patches: Patches) -> RowCache | None:
        """All but the last token, which the batch then feeds."""
        if len(ids) == 1:
            return None
        return Batch(self.network, [(ids[:-1], patches)], [None], (), True).row_cache(0)

    @torch.inference_mode()
    def _decode(
        self, sequences: list[Sequence], rule: NextInput, capture: Capture | None, keep_cache: bool
    ) -> list[Completion]:
        batch = self._batch(sequences, capture.layers if capture else ())
        rows = [Row(s, origin, capture) for s, origin in zip(sequences, batch.states, strict=True)]
        live = rows
        while True:
            step = rule(_restrict(batch.logits, live), batch.hidden, [r.draw() for r in live])
            tokens, thoughts = step.tokens.tolist(), _thoughts(step)
            going = [i for i, row in enumerate(live) if row.advance(tokens[i], thoughts.get(i))]
            for i in set(range(len(live))).difference(going) if keep_cache else ():
                live[i].completion.cache = batch.row_cache(i, copy=bool(going))
            if not going:
                return [row.completion for row in rows]
            if len(going) < len(live):
                batch.select(going)
                live = [live[index] for index in going]
            batch.step([thoughts[i].vector if thoughts else tokens[i] for i in going])
            for row, state in zip(live, batch.states, strict=True):
                row.observe(state)


def _feeding(sequence: Sequence) -> int:
    """Roughly how much a branch has to feed. A batch feeds every row as much as its neediest."""
    if sequence.source is None:
        return -1
    unseen = len(sequence.prompt) - sequence.source.shared_with(sequence.prompt, sequence.patches)
    return unseen.bit_length() // 2


def _thoughts(step: Step) -> dict[int, Thought]:
    if step.vectors is None or step.candidates is None:
        return {}
    weights, ids = (map(tuple, part.tolist()) for part in step.candidates)
    return dict(enumerate(map(Thought, map(Vector, step.vectors.cpu()), ids, weights)))


def _restrict(logits: Tensor, rows: list[Row]) -> Tensor:
    for scores, row in zip(logits, rows, strict=True):
        if allowed := list(row.allowed):
            kept = scores[allowed]
            scores.fill_(-torch.inf)[allowed] = kept
    return logits


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
