"""Decodes and reads sequences in batches that fit a token budget, pooling states on the way."""

from collections import abc
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from auditor.core.records import Capture, Ids, States
from auditor.engine.decoding import Decoding
from auditor.engine.inputs import vectors_in
from auditor.engine.memory import pass_tokens
from auditor.engine.network import Network
from auditor.engine.padded import left_pad
from auditor.engine.rows import Completion, Sequence, as_states
from auditor.engine.sampling import NextInput
from auditor.engine.scheduler import Waiting, budget_for
from auditor.engine.selfcheck import safe_shortcuts
from probes import chunk_sums

T = TypeVar("T")


class Engine:
    def __init__(
        self, model: PreTrainedModel, batch_tokens: int | None = None, passes: int = 1
    ) -> None:
        self.network = Network(model, passes)
        self.shortcuts = safe_shortcuts(self.network)
        self._budget = budget_for(self.network, batch_tokens, self.shortcuts.packing)
        # Reading keeps no cache, and a wider pass would be no faster.
        in_one_pass = min(self._budget.tokens, pass_tokens(model.device.type))
        self._read_budget = budget_for(self.network, in_one_pass, packing=False)

    def generate(
        self,
        sequences: abc.Sequence[Sequence],
        rule: NextInput,
        capture: Capture | None = None,
        keep_cache: bool = False,
    ) -> abc.Iterator[dict[int, Completion]]:
        """Yields completions by index, some at a time. Branch from their caches before asking
        for more, which empties the dict and frees those caches.

        Those that took one token and no capture come in the order in which `rule` last saw them.
        """
        waiting = Waiting(sequences, self._budget, self.shortcuts, capture is not None)
        new_batch = partial(self.shortcuts.batch, self.network, capture.layers if capture else ())
        decoding = Decoding(new_batch, rule, capture, keep_cache)

        def advance(joining: list[int]) -> dict[int, Completion]:
            rows = [*decoding.live, *joining]
            ended = _if_it_fits(partial(decoding.advance, {i: sequences[i] for i in joining}))
            if ended is None:
                decoding.clear()
                waiting.retry(rows)
            return ended or {}

        done: dict[int, Completion] = {}
        while waiting or decoding.live or done:
            if done and (not decoding.live or waiting.would_join(decoding.live, decoding.lanes)):
                self._pool_late(sequences, done, capture)
                yield done
                _release(done, is_needed=bool(waiting))
            elif decoding.lanes and waiting.would_join(decoding.live, decoding.lanes):
                done |= advance(waiting.join(decoding.live, decoding.lanes))
            else:
                done |= advance([] if decoding.live else waiting.take())

    def complete(self, sequences: abc.Sequence[Sequence], rule: NextInput) -> list[Completion]:
        """`generate`, with the completions in the order of the sequences."""
        done = {i: c for batch in self.generate(sequences, rule) for i, c in batch.items()}
        return [done[i] for i in range(len(sequences))]

    def replay(self, pairs: abc.Sequence[tuple[Ids, Ids]], capture: Capture) -> list[States]:
        """The states that decoding would have pooled for each (prompt, tokens), in one pass."""

        def pool(index: int, states: Tensor) -> tuple[Tensor, ...]:
            start = len(pairs[index][0])
            pooled = *chunk_sums(states[start:], capture.chunks), states[-1], states[start - 1]
            # Layers may be on different cards, and a view would keep the whole pass alive.
            return tuple(part.to("cpu", copy=True) for part in pooled)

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
                self.network.forward(inputs, mask, None, use_cache=False, every_state=True)
            return [[taken[layer][row] for layer in layers] for row in range(len(part))]

        padded = replace(self.shortcuts, packing=False)
        waiting = Waiting([Sequence(row, 0) for row in rows], self._read_budget, padded)
        return self._in_order(waiting, run)

    def follow(
        self,
        sequences: abc.Sequence[Sequence],
        tokens: Ids,
        reduce: abc.Callable[[int, Tensor], Tensor],
    ) -> Tensor:
        """Feeds every row the same tokens. Gives [rows, tokens, …]: for each token, `reduce` of
        its index and the logits [rows, vocabulary] that precede it."""
        whole = [replace(sequence, max_new=len(tokens)) for sequence in sequences]

        @torch.inference_mode()
        def run(part: list[int]) -> list[Tensor]:
            batch = self.shortcuts.batch(self.network)
            found = [reduce(0, batch.add([whole[i] for i in part]).logits)]
            for index, token in enumerate(tokens[:-1], start=1):
                found.append(reduce(index, batch.step([token] * len(part)).logits))
            return list(torch.stack(found, dim=1))

        return torch.stack(self._in_order(Waiting(whole, self._budget, self.shortcuts), run))

    def _in_order(self, waiting: Waiting, run: abc.Callable[[list[int]], list[T]]) -> list[T]:
        done: dict[int, T] = {}
        while part := waiting.take():
            if (found := _if_it_fits(partial(run, part))) is None:
                waiting.retry(part)
            else:
                done |= zip(part, found, strict=True)
        return [done[i] for i in range(len(done))]

    def _pool_late(
        self,
        sequences: abc.Sequence[Sequence],
        done: dict[int, Completion],
        capture: Capture | None,
    ) -> None:
        """A second pass, for rows whose pooling turned out to end long before they did."""
        if capture and (late := [i for i, completion in done.items() if completion.states is None]):
            pairs = [(sequences[i].prompt, done[i].pooled) for i in late]
            for i, states in zip(late, self.replay(pairs, capture), strict=True):
                done[i].states = states


def _release(done: dict[int, Completion], is_needed: bool) -> None:
    for completion in done.values() if is_needed else ():
        if completion.cache:
            completion.cache.release()
    done.clear()


def _if_it_fits(run: abc.Callable[[], T]) -> T | None:
    try:
        return run()
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            return None
        raise
