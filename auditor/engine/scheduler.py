"""Decides which sequences go through the model together, within a budget of cached tokens."""

import sys
from collections import abc, deque
from dataclasses import dataclass

from auditor.core.errors import AuditorError, InputError
from auditor.engine.context import context_of
from auditor.engine.lanes import can_share_prompts
from auditor.engine.network import Network
from auditor.engine.rows import Prompt, Sequence
from auditor.engine.selfcheck import Shortcuts

_TOKENS_ON_CPU, _TOKENS_ON_CARD = 10_000, 200_000
_PACKED_BYTES, _MOST_PACKED_TOKENS = 1 << 30, 40_000
"""A packed batch holds little but keys and values, so on a CPU a small model can have more."""
_MOST_ROWS = 512
"""Each has a row of logits, and a batch this wide is already as fast as any."""
_REFILL_AT = 0.75
"""Rows that join make the others move, so they wait until only this much of the budget is used."""


@dataclass
class Budget:
    """In tokens. Running out of memory lowers the part that was most in use, for good."""

    decoded: int
    read: int
    """For rows that take no step. Few of their tokens are new, so their limit says nothing of
    how many others would fit."""
    shares_prompts: bool
    context: int
    is_padded: bool
    """Padding outlives the row that needed it, and some models count it against their context."""


def budget_for(network: Network, tokens: int | None, packing: bool) -> Budget:
    usual = _TOKENS_ON_CPU if network.device.type == "cpu" else _TOKENS_ON_CARD
    if packing:
        each = sum(part.nbytes for part in network.room(1))
        usual = max(usual, min(_PACKED_BYTES // each, _MOST_PACKED_TOKENS))
    tokens, context = tokens or usual, context_of(network.config) or sys.maxsize
    return Budget(tokens, tokens, packing and can_share_prompts(network), context, not packing)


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
        # A prompt's samples, and prompts that begin alike, come side by side. Rows that will be
        # padded to the longest are ordered by length first.
        ranks = [(0 if self._is_only_read(s) else len(s.prompt), s.prompt) for s in sequences]
        self._order = deque(sorted(range(len(sequences)), key=ranks.__getitem__))
        self._fullest = self._load(())
        """Of the batch now running. Rows that leave it free no memory."""

    def __bool__(self) -> bool:
        return bool(self._order)

    def take(self, live: abc.Sequence[int] = ()) -> list[int]:
        """The indices that now fit beside the `live` ones. With none live, at least one."""
        if not self._order or (live and not self._shortcuts.packing):
            return []
        load = self._load(live)
        if load.share > _REFILL_AT:
            return []
        taken: list[int] = []
        length = len(self._sequences[self._order[0]].prompt)
        while self._order:
            sequence = self._sequences[self._order[0]]
            load.add(sequence, self._is_only_read(sequence))
            lines_up = self._shortcuts.padding or len(sequence.prompt) == length
            if (live or taken) and not (load.fits and lines_up):
                break
            taken.append(self._order.popleft())
        if taken:
            self._fullest = self._load([*live, *taken])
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
        self._lanes = self._longest = self._most_new = 0
        self.rows = self.read = 0

    def add(self, sequence: Sequence, is_only_read: bool) -> None:
        prompt, source = sequence.key, sequence.source
        self.rows += 1
        if is_only_read:
            self.read += 1 + len(sequence.prompt) - (source.shared_with(*prompt) if source else 0)
            return
        self._prompts.add(prompt)
        self._lanes += 1
        self._longest = max(self._longest, len(sequence.prompt))
        self._most_new = max(self._most_new, sequence.max_new)

    @property
    def decoded(self) -> int:
        prompts = len(self._prompts) if self._budget.shares_prompts else self._lanes
        return prompts * self._longest + self._lanes * self._most_new

    @property
    def share(self) -> float:
        tokens = self.decoded / self._budget.decoded + self.read / self._budget.read
        return max(tokens, self.rows / _MOST_ROWS)

    @property
    def fits(self) -> bool:
        is_too_wide = self._longest + self._most_new > self._budget.context
        return self.share <= 1 and not (self._budget.is_padded and is_too_wide)
