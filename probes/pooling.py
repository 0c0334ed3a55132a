"""Reduces per-token states to a size that doesn't grow with the number of tokens."""

from collections import deque
from typing import Literal

import torch
from torch import Tensor

from probes.errors import ProbeError

Pooling = Literal["mean", "last", "attention"]


def pool(
    states: Tensor,
    mask: Tensor | None = None,
    *,
    how: Pooling = "mean",
    query: Tensor | None = None,
    chunks: int | None = None,
) -> Tensor:
    """[n, tokens, layers, width] → [n, layers, width], where `mask` [n, tokens] is true.

    Attention needs a probe's `query`. It is over tokens, or else over `chunks` stretches of them.
    """
    kept = kept_tokens(states, mask)
    if how == "last":
        return states[torch.arange(len(states)), kept.cumsum(dim=1).argmax(dim=1)].float()
    states = torch.where(kept[..., None, None], states.float(), 0)
    if how == "mean":
        return states.sum(dim=1) / kept.sum(dim=1)[:, None, None]
    if how != "attention":
        raise ProbeError(f'Unknown pooling "{how}". Available: attention, last, mean.')
    if query is None or query.shape != states.shape[2:]:
        raise ProbeError(
            f"Attention pooling needs a query {list(states.shape[2:])}, which "
            'fit_probe(..., pooling="attention") learns.'
        )
    if chunks is None:
        return attend(states, kept, query)
    rows = [chunk_sums(row[keep], chunks) for row, keep in zip(states, kept, strict=True)]
    sums, counts = (torch.stack(parts).to(states.device) for parts in zip(*rows, strict=True))
    return attend(sums / counts.clamp(min=1)[..., None, None], counts, query)


def kept_tokens(states: Tensor, mask: Tensor | None) -> Tensor:
    mask = states.new_ones(states.shape[:2]) if mask is None else mask
    if states.ndim != 4 or mask.shape != states.shape[:2]:
        raise ProbeError(
            f"Expected states [n, tokens, layers, width] and a mask [n, tokens], but got "
            f"{list(states.shape)} and {list(mask.shape)}."
        )
    kept = mask.to(states.device).bool()
    if not kept.any(dim=1).all():
        raise ProbeError("The mask leaves a row with no token to pool.")
    return kept


def attend(states: Tensor, counts: Tensor, query: Tensor) -> Tensor:
    """The mean of states [n, places, layers, width], weighted by count × exp(state · query)."""
    prior, pooled = counts.float().log(), []
    for layer, own in zip(states.unbind(dim=2), query.to(states.device), strict=True):
        shares = (layer @ own + prior).softmax(dim=1)
        pooled.append((shares[:, None] @ layer)[:, 0])
    return torch.stack(pooled, dim=1)


def chunk_sums(states: Tensor, chunks: int) -> tuple[Tensor, Tensor]:
    """[tokens, ...] → sums [chunks, ...] of consecutive stretches, and their lengths [chunks].

    A stretch's length is the smallest power of two that fits, as it is for `RunningPool`.
    """
    size = 1
    while size * chunks < len(states):
        size *= 2
    parts = [states[i * size : (i + 1) * size] for i in range(chunks)]
    sums = torch.stack([part.sum(dim=0, dtype=torch.float32) for part in parts])
    return sums, torch.tensor([len(part) for part in parts])


class RunningPool:
    """`chunk_sums` of states that arrive one at a time, without holding them all.

    The last few stay unsummed, so that the pool can still be closed before them.
    """

    def __init__(self, origin: Tensor, chunks: int, lookback: int) -> None:
        """`origin` is the state before the first. `chunks` must be even."""
        self.last = origin
        self._sums = origin.new_zeros(chunks, *origin.shape, dtype=torch.float32)
        self._recent: deque[Tensor] = deque()
        self._lookback = lookback
        self._summed = 0
        self._size = 1

    def add(self, state: Tensor) -> None:
        self._recent.append(state)
        if len(self._recent) > self._lookback:
            self._sum_oldest()

    def close(self, tokens: int) -> tuple[Tensor, Tensor] | None:
        """`chunk_sums` of the first `tokens` states, or None if later ones are already summed."""
        if tokens < self._summed:
            return None
        while self._summed < tokens:
            self._sum_oldest()
        self._recent.clear()
        starts = torch.arange(len(self._sums)) * self._size
        return self._sums, (tokens - starts).clamp(0, self._size)

    def _sum_oldest(self) -> None:
        if self._summed == self._size * len(self._sums):
            half = len(self._sums) // 2
            for chunk in range(half):  # In place, since fresh pages cost more than the sums do.
                self._sums[chunk] = self._sums[2 * chunk] + self._sums[2 * chunk + 1]
            self._sums[half:] = 0
            self._size *= 2
        self.last = self._recent.popleft()
        self._sums[self._summed // self._size] += self.last
        self._summed += 1
