"""One sequence: what is asked of it, its progress through a batch, and what comes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.records import Capture, Ids, States
from auditor.engine.cache import RowCache
from auditor.engine.inputs import Patches, Vector
from probes import RunningPool

_LOOKBACK = 32
"""How late a watcher may place the end of pooling before the row needs a second pass."""


class Watcher(Protocol):
    """Reads one row's tokens as they are sampled."""

    def read(self, token: int) -> bool:
        """Whether the row ends with this token."""

    def pooled(self, ended: bool) -> int | None:
        """How many tokens to pool. It may be None, for not yet known, until the row has ended."""


Prompt = tuple[Ids, Patches]
"""All that decides a row's states before it samples."""


@dataclass(frozen=True)
class Sequence:
    prompt: Ids
    max_new: int
    """With 0, the prompt is only read."""
    seed: int = 0
    """Seeds this row's own stream, so that batching doesn't change what it draws."""
    watcher: Callable[[], Watcher] | None = None
    """Makes a new watcher: a batch that runs out of memory starts again."""
    allowed: Ids = ()
    """If given, the only tokens that may be sampled."""
    source: RowCache | None = None
    """An earlier row's cache, reused as far as its tokens and patches match."""
    patches: Patches = ()

    @property
    def key(self) -> Prompt:
        return self.prompt, self.patches


@dataclass(frozen=True)
class Thought:
    vector: Vector
    tokens: Ids = ()
    """The likeliest at that step, by the model's own output layer."""
    weights: tuple[float, ...] = ()


@dataclass
class Completion:
    tokens: list[int]
    watcher: Watcher | None
    stopped: bool = False
    """Ended by its watcher rather than by `max_new`."""
    states: States | None = None
    cache: RowCache | None = None
    thoughts: list[Thought] = field(default_factory=list)
    """What was fed in place of each token, under a rule that gives vectors."""

    @property
    def pooled(self) -> Ids:
        """The inputs whose states are pooled."""
        fed = [thought.vector for thought in self.thoughts] or self.tokens
        return tuple(fed[: self.watcher.pooled(True) if self.watcher else None])


class Row:
    def __init__(self, sequence: Sequence, origin: Tensor, capture: Capture | None) -> None:
        self.allowed = sequence.allowed
        self.completion = Completion([], sequence.watcher() if sequence.watcher else None)
        self.draw = np.random.default_rng(sequence.seed).random
        self._max_new = sequence.max_new
        self._origin = origin
        self._pool = RunningPool(origin, capture.chunks, _LOOKBACK) if capture else None
        self._observed = 0
        self._ended = sequence.max_new == 0

    def advance(self, token: int, thought: Thought | None) -> bool:
        """Takes the sampled token; returns whether the model must see it."""
        done, watcher = self.completion, self.completion.watcher
        if not self._ended:
            done.tokens.append(token)
            done.thoughts += [thought] if thought else []
            done.stopped = watcher.read(token) if watcher else False
            self._ended = done.stopped or len(done.tokens) >= self._max_new
        if self._pool:
            wanted = len(done.tokens) if self._ended else None
            wanted = watcher.pooled(self._ended) if watcher else wanted
            if wanted is not None and wanted <= self._observed:
                if chunks := self._pool.close(wanted):
                    done.states = as_states(*chunks, self._pool.last, self._origin)
                self._pool = None
        # A row that has ended stays one more step if its last token's state is wanted.
        return not self._ended or self._pool is not None

    def observe(self, state: Tensor) -> None:
        self._observed += 1
        if self._pool:
            self._pool.add(state)


def as_states(sums: Tensor, counts: Tensor, last: Tensor, prompt: Tensor) -> States:
    # Copied, since a view would keep its whole batch's states alive. The sums are no view.
    ends = (state.to("cpu", torch.float32, copy=True) for state in (last, prompt))
    floats = [tensor.cpu().numpy() for tensor in (sums, *ends)]
    if not all(np.isfinite(array).all() for array in floats):
        raise InputError("The model's hidden states overflowed. Set model.dtype to float32.")
    return States(floats[0], counts.numpy(), floats[1], floats[2])
