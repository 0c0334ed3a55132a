"""Decides which sequences go through the model together, within a budget of cached tokens."""

from collections import abc, deque
from dataclasses import dataclass

from auditor.engine.lanes import can_share_prompts
from auditor.engine.network import Network
from auditor.engine.rows import Prompt, Sequence
from auditor.engine.selfcheck import Shortcuts
from auditor.errors import AuditorError

_TOKENS_ON_CPU, _TOKENS_ON_CARD = 10_000, 200_000
_PACKED_BYTES, _MOST_PACKED_TOKENS = 1 << 30, 40_000
"""A packed batch holds little but keys and values, so on a CPU a small model can have more."""
_MOST_ROWS = 512
"""Each has a row of logits, and a batch this wide is already as fast as any."""
_REFILL_AT = 0.75
"""Rows that join make the others move, so they wait until this much of the budget is in use."""


@dataclass
class Budget:
    tokens: int
    """Running out of memory lowers it for good."""
    shares_prompts: bool


def budget_for(network: Network, tokens: int | None, packing: bool) -> Budget:
    usual = _TOKENS_ON_CPU if network.device.type == "cpu" else _TOKENS_ON_CARD
    if packing:
        each = sum(part.nbytes for part in network.room(1))
        usual = max(usual, min(_PACKED_BYTES // each, _MOST_PACKED_TOKENS))
    return Budget(tokens or usual, packing and can_share_prompts(network))


class Waiting:
    def __init__(
        self,
        sequences: abc.Sequence[Sequence],
        budget: Budget,
        shortcuts: Shortcuts,
        captures: bool = False,
    ) -> None:
        self._sequences, self._budget, self._shortcuts = sequences, budget, shortcuts
        self._captures = captures
        # A prompt's samples, and prompts that begin alike, come side by side. Rows that will be
        # padded to the longest are ordered by length first.
        ranks = [(0 if self._is_only_read(s) else len(s.prompt), s.prompt) for s in sequences]
        self._order = deque(sorted(range(len(sequences)), key=ranks.__getitem__))

    def __bool__(self) -> bool:
        return bool(self._order)

    def take(self, live: abc.Sequence[int] = ()) -> list[int]:
        """The indices that now fit beside the `live` ones. With none live, at least one."""
        if not self._order or (live and not self._shortcuts.packing):
            return []
        load = self._load(live)
        if max(load.tokens / self._budget.tokens, len(live) / _MOST_ROWS) > _REFILL_AT:
            return []
        taken: list[int] = []
        length = len(self._sequences[self._order[0]].prompt)
        while self._order and len(live) + len(taken) < _MOST_ROWS:
            sequence = self._sequences[self._order[0]]
            load.add(sequence, self._is_only_read(sequence))
            lines_up = self._shortcuts.padding or len(sequence.prompt) == length
            if (live or taken) and (load.tokens > self._budget.tokens or not lines_up):
                break
            taken.append(self._order.popleft())
        return taken

    def retry(self, indices: list[int]) -> None:
        """These ran out of memory together, and will start again in smaller batches."""
        tokens = self._load(indices).tokens
        if len(indices) == 1:
            raise AuditorError(
                f"Out of memory on a single sequence of {tokens} tokens. "
                "Lower max_tokens, or use a larger device."
            )
        self._budget.tokens = max(tokens // 2, 1)
        self._order.extendleft(reversed(indices))

    def _is_only_read(self, sequence: Sequence) -> bool:
        return self._shortcuts.packing and sequence.max_new + self._captures <= 1

    def _load(self, indices: abc.Sequence[int]) -> "_Load":
        load = _Load(self._budget.shares_prompts)
        for sequence in map(self._sequences.__getitem__, indices):
            load.add(sequence, self._is_only_read(sequence))
        return load


class _Load:
    """The tokens that a batch will hold, padding included."""

    def __init__(self, shares_prompts: bool) -> None:
        self._shares_prompts = shares_prompts
        self._prompts: set[Prompt] = set()
        self._rows = self._longest = self._most_new = self._read = 0

    def add(self, sequence: Sequence, is_only_read: bool) -> None:
        prompt, source = sequence.key, sequence.source
        if is_only_read:
            self._read += 1 + len(sequence.prompt) - (source.shared_with(*prompt) if source else 0)
            return
        self._prompts.add(prompt)
        self._rows += 1
        self._longest = max(self._longest, len(sequence.prompt))
        self._most_new = max(self._most_new, sequence.max_new)

    @property
    def tokens(self) -> int:
        prompts = len(self._prompts) if self._shares_prompts else self._rows
        return self._read + prompts * self._longest + self._rows * self._most_new
