"""Decides which sequences go through the model together, within a budget of cached tokens."""

import sys
from collections import abc, deque
from dataclasses import dataclass

from auditor.core.errors import AuditorError, InputError
from auditor.engine.cache import Rooms
from auditor.engine.context import context_of
from auditor.engine.lanes import Lanes, can_share_prompts
from auditor.engine.memory import MOST_ROWS, usual_tokens
from auditor.engine.network import Network
from auditor.engine.rows import Prompt, Sequence
from auditor.engine.selfcheck import Shortcuts

_LANES = 0.75
"""Of the tokens that are free. The rest is for the rows that join, and for branches."""
_LEAST_FREE = 1 / 16
"""A caller that keeps every cache would otherwise be served one row at a time."""
_REFILL_AT = 0.75
"""Prompts are cheaper to read together, so rows wait until only this many of the lanes are live."""


@dataclass
class Budget:
    """In tokens. Running out of memory lowers the part that was most in use, for good."""

    tokens: int
    """In all caches at once: those of a batch, of its branches, and of rows that have ended."""
    rooms: Rooms | None
    """None if rows are padded. Padding outlives the row that needed it, and some models count it
    against their context."""
    shares_prompts: bool
    context: int
    decoded: int = sys.maxsize
    read: int = sys.maxsize
    """For rows that take no step. Few of their tokens are new, so their limit says nothing of
    how many others would fit."""

    @property
    def free(self) -> float:
        return max(self.tokens - (self.rooms.held if self.rooms else 0), _LEAST_FREE * self.tokens)


def budget_for(network: Network, tokens: int | None, packing: bool) -> Budget:
    rooms, context = network.rooms if packing else None, context_of(network.config) or sys.maxsize
    tokens = tokens or usual_tokens(network.model, rooms.token_bytes if rooms else None)
    return Budget(tokens, rooms, packing and can_share_prompts(network), context)


class Waiting:
    def __init__(
        self,
        sequences: abc.Sequence[Sequence],
        budget: Budget,
        shortcuts: Shortcuts,
        captures: bool = False,
    ) -> None:
        for sequence in sequences:
            _check(sequence, budget.context, captures)
        self._sequences, self._budget, self._shortcuts = sequences, budget, shortcuts
        self._captures = captures
        # A prompt's samples, and prompts that begin alike, come side by side. Rows that take steps
        # are ordered by length first: each then fits the lane that an earlier one leaves.
        ranks = [(0 if self._is_only_read(s) else -len(s.prompt), s.prompt) for s in sequences]
        self._order = deque(sorted(range(len(sequences)), key=ranks.__getitem__))
        self._fullest = self._load(())
        """Of the batch now running. Rows that leave it free no memory."""

    def __bool__(self) -> bool:
        return bool(self._order)

    def take(self) -> list[int]:
        """The indices that fit a new batch, and at least one if any is left."""
        load, taken = self._load(()), list[int]()
        while self._order:
            sequence = self._sequences[self._order[0]]
            load.add(sequence, self._is_only_read(sequence))
            if taken and not (load.fits and (self._shortcuts.padding or load.lines_up)):
                break
            taken.append(self._order.popleft())
        if taken:
            self._fullest = self._load(taken)
        return taken

    def would_join(self, live: abc.Sequence[int], lanes: Lanes | None) -> bool:
        if not (self._order and lanes) or len(live) > _REFILL_AT * lanes.count:
            return False
        return lanes.suits(self._sequences[self._order[0]])

    def join(self, live: abc.Sequence[int], lanes: Lanes) -> list[int]:
        """The indices that fit the vacant lanes beside the `live` ones."""
        load, taken = self._load(live), list[int]()
        read = load.prefilled
        while self._order and len(taken) < lanes.vacant:
            sequence = self._sequences[self._order[0]]
            load.add(sequence, is_only_read=False)
            new = load.prefilled - read + (load.shared if lanes.shares_prompts else 0)
            if not lanes.suits(sequence) or new > self._budget.free:
                break
            taken.append(self._order.popleft())
        return taken

    def retry(self, indices: list[int]) -> None:
        """These were left when their batch ran out of memory, and start again in smaller ones."""
        load, budget = self._fullest, self._budget
        if load.rows == 1:
            raise AuditorError(
                f"Out of memory on a single sequence of {load.decoded + load.read} tokens. "
                "Lower max_tokens, or use a larger device."
            )
        if load.decoded >= load.read:
            budget.decoded = max(load.decoded // 2, 1)
        else:
            budget.read = max(load.read // 2, 1)
        self._order.extendleft(reversed(indices))

    def _is_only_read(self, sequence: Sequence) -> bool:
        return self._shortcuts.packing and sequence.max_new + self._captures <= 1

    def _load(self, indices: abc.Sequence[int]) -> "_Load":
        load = _Load(self._budget)
        for sequence in map(self._sequences.__getitem__, indices):
            load.add(sequence, self._is_only_read(sequence))
        return load


def _check(sequence: Sequence, context: int, captures: bool) -> None:
    if not sequence.prompt:
        raise InputError("A prompt has no tokens, so the model has nothing to go on from.")
    # The last token is fed only for its state.
    fed = len(sequence.prompt) + max(sequence.max_new - (not captures), 0)
    if fed > context:
        raise InputError(
            f"A sequence may reach {fed:,} tokens, past the model's context of {context:,}. "
            "Lower max_tokens, or shorten the prompts."
        )


class _Load:
    """The tokens that a batch will hold, padding included."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._prompts: set[Prompt] = set()
        self._lengths: set[int] = set()
        self._lanes = self._longest = self._most_new = 0
        self.rows = self.read = self.prefilled = 0

    def add(self, sequence: Sequence, is_only_read: bool) -> None:
        prompt, source = sequence.key, sequence.source
        self.rows += 1
        self._lengths.add(len(sequence.prompt))
        new = 1 + len(sequence.prompt) - (source.shared_with(*prompt) if source else 0)
        if is_only_read:
            self.read += new
            return
        self.prefilled += 0 if prompt in self._prompts else new
        self._prompts.add(prompt)
        self._lanes += 1
        self._longest = max(self._longest, len(sequence.prompt))
        self._most_new = max(self._most_new, sequence.max_new)

    @property
    def lines_up(self) -> bool:
        return len(self._lengths) == 1

    @property
    def shared(self) -> int:
        """For prompts that are held apart. As rows end they move, each time to half the room."""
        return (2 * len(self._prompts) - 1) * self._longest

    @property
    def decoded(self) -> int:
        is_shared = self._budget.shares_prompts and len(self._prompts) < self._lanes
        prompts = self.shared if is_shared else self._lanes * self._longest
        return prompts + self._lanes * self._most_new

    @property
    def fits(self) -> bool:
        budget, width = self._budget, self._longest + self._most_new
        if self.rows > MOST_ROWS or self.decoded > budget.decoded or self.read > budget.read:
            return False
        if budget.rooms is None:
            return self.decoded <= budget.tokens and width <= budget.context
        # Prompts are read before they move into lanes, and a row is set aside to change places.
        passing = self.read + max(self.prefilled, width)
        return self.decoded <= _LANES * budget.free and self.decoded + passing <= budget.free
