"""Decodes sequences in batches that fit a token budget, pooling states on the way."""

from collections import abc
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from auditor.engine.batch import Batch, RowCache, left_pad
from auditor.engine.network import Network
from auditor.engine.sampling import NextInput
from auditor.engine.selfcheck import safe_shortcuts
from auditor.errors import AuditorError, InputError
from auditor.records import Capture, Ids, States
from probes import RunningPool, chunk_sums

_LOOKBACK = 32
"""How late a watcher may place the end of pooling before the row needs a second pass."""

T = TypeVar("T")


class Watcher(Protocol):
    """Reads one row's tokens as they are sampled."""

    def read(self, token: int) -> bool:
        """Whether the row ends with this token."""

    def pooled(self, ended: bool) -> int | None:
        """How many tokens to pool. It may be None, for not yet known, until the row has ended."""


@dataclass(frozen=True)
class Sequence:
    prompt: Ids
    max_new: int
    seed: int
    """Seeds this row's own stream, so that batching doesn't change what it draws."""
    watcher: abc.Callable[[], Watcher] | None = None
    """Makes a new watcher: a batch that runs out of memory starts again."""
    allowed: Ids = ()
    """If given, the only tokens that may be sampled."""
    source: RowCache | None = None
    """An earlier row's cache, reused as far as its tokens match the prompt."""


@dataclass
class Completion:
    tokens: list[int]
    watcher: Watcher | None
    stopped: bool = False
    """Ended by its watcher rather than by `max_new`."""
    states: States | None = None
    cache: RowCache | None = None


class Engine:
    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        self._network = Network(model)
        self._budget = batch_tokens or (10_000 if model.device.type == "cpu" else 200_000)
        self.shortcuts = safe_shortcuts(self._network)

    def generate(
        self,
        sequences: abc.Sequence[Sequence],
        rule: NextInput,
        capture: Capture | None = None,
        keep_cache: bool = False,
    ) -> abc.Iterator[dict[int, Completion]]:
        """Yields each batch's completions by index. Branch from their caches, then let them go."""
        for batch in self._in_batches(
            [(sequence.prompt, sequence.max_new) for sequence in sequences],
            lambda part: self._decode([sequences[i] for i in part], rule, capture, keep_cache),
        ):
            late = [i for i, done in batch.items() if capture and done.states is None]
            if capture and late:
                pairs = [(sequences[i].prompt, _pooled_tokens(batch[i])) for i in late]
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
        done: dict[int, States] = {}
        for batch in self._in_batches(
            [(prompt + tokens, 0) for prompt, tokens in pairs],
            lambda part: self._replay([pairs[i] for i in part], capture),
        ):
            done |= batch
        return [done[i] for i in range(len(pairs))]

    def _in_batches(
        self, shapes: list[tuple[Ids, int]], run: abc.Callable[[list[int]], list[T]]
    ) -> abc.Iterator[dict[int, T]]:
        # Sorting puts like lengths together, and a prompt's samples side by side.
        order = sorted(range(len(shapes)), key=lambda i: (len(shapes[i][0]), shapes[i][0]))
        while order:
            part: list[int] = []
            most_new = tokens = 0
            for i in order:
                length, most_new = len(shapes[i][0]), max(most_new, shapes[i][1])
                wanted = (len(part) + 1) * (length + most_new)
                fits = self.shortcuts.padding or length == len(shapes[order[0]][0])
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

    @torch.inference_mode()
    def _decode(
        self, sequences: list[Sequence], rule: NextInput, capture: Capture | None, keep_cache: bool
    ) -> list[Completion]:
        prompts, sources = [s.prompt for s in sequences], [s.source for s in sequences]
        layers = capture.layers if capture else ()
        batch = Batch(self._network, prompts, sources, layers, self.shortcuts.cache)
        rows = [_Row(s, origin, capture) for s, origin in zip(sequences, batch.states, strict=True)]
        live = rows
        while True:
            step = rule(_restrict(batch.logits, live), batch.hidden, [r.draw() for r in live])
            going = [i for i, token in enumerate(step.tokens.tolist()) if live[i].advance(token)]
            for i in set(range(len(live))).difference(going) if keep_cache else ():
                live[i].completion.cache = batch.row_cache(i, copy=bool(going))
            if not going:
                return [row.completion for row in rows]
            if len(going) < len(live):
                batch.select(going)
                live = [live[index] for index in going]
            batch.step(step.tokens[going], None if step.vectors is None else step.vectors[going])
            for row, state in zip(live, batch.states, strict=True):
                row.observe(state)

    @torch.inference_mode()
    def _replay(self, pairs: list[tuple[Ids, Ids]], capture: Capture) -> list[States]:
        ids, mask = left_pad(self._network, [prompt + tokens for prompt, tokens in pairs])
        starts = [ids.shape[1] - len(tokens) for _, tokens in pairs]

        def reduce(states: Tensor) -> list[tuple[Tensor, ...]]:
            return [
                (*chunk_sums(row[start:], capture.chunks), row[-1].clone(), row[start - 1].clone())
                for row, start in zip(states, starts, strict=True)
            ]

        with self._network.tapped(capture.layers, reduce) as taken:
            self._network.forward(ids, mask, None, use_cache=False)
        replayed = []
        for row in range(len(pairs)):
            sums, counts, last, prompt = zip(*(taken[n][row] for n in capture.layers), strict=True)
            stacked = torch.stack(sums, dim=1), counts[0], torch.stack(last), torch.stack(prompt)
            replayed.append(_states(*stacked))
        return replayed


class _Row:
    """One sequence's progress through a batch."""

    def __init__(self, sequence: Sequence, origin: Tensor, capture: Capture | None) -> None:
        self.allowed = sequence.allowed
        self.completion = Completion([], sequence.watcher() if sequence.watcher else None)
        self.draw = np.random.default_rng(sequence.seed).random
        self._max_new = sequence.max_new
        self._origin = origin
        self._pool = RunningPool(origin, capture.chunks, _LOOKBACK) if capture else None
        self._observed = 0
        self._ended = False

    def advance(self, token: int) -> bool:
        """Takes the sampled token; returns whether the model must see it."""
        done, watcher = self.completion, self.completion.watcher
        if not self._ended:
            done.tokens.append(token)
            done.stopped = watcher.read(token) if watcher else False
            self._ended = done.stopped or len(done.tokens) >= self._max_new
        if self._pool:
            wanted = len(done.tokens) if self._ended else None
            wanted = watcher.pooled(self._ended) if watcher else wanted
            if wanted is not None and wanted <= self._observed:
                if chunks := self._pool.close(wanted):
                    done.states = _states(*chunks, self._pool.last, self._origin)
                self._pool = None
        # A row that has ended stays one more step if its last token's state is wanted.
        return not self._ended or self._pool is not None

    def observe(self, state: Tensor) -> None:
        self._observed += 1
        if self._pool:
            self._pool.add(state)


def _pooled_tokens(completion: Completion) -> Ids:
    count = completion.watcher.pooled(True) if completion.watcher else None
    return tuple(completion.tokens[:count])


def _restrict(logits: Tensor, rows: list[_Row]) -> Tensor:
    for scores, row in zip(logits, rows, strict=True):
        if allowed := list(row.allowed):
            kept = scores[allowed]
            scores.fill_(-torch.inf)[allowed] = kept
    return logits


def _states(sums: Tensor, counts: Tensor, last: Tensor, prompt: Tensor) -> States:
    # Copied, since a view would keep its whole batch's states alive.
    floats = [tensor.to("cpu", torch.float32, copy=True).numpy() for tensor in (sums, last, prompt)]
    if not all(np.isfinite(array).all() for array in floats):
        raise InputError("The model's hidden states overflowed. Set model.dtype to float32.")
    return States(floats[0], counts.numpy(), floats[1], floats[2])


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
