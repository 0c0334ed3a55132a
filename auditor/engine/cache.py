"""Keys and values that rows share, without a copy, as far as their tokens are the same."""

from dataclasses import dataclass
from itertools import compress, count
from operator import ne

from torch import Tensor

from auditor.core.records import Ids
from auditor.engine.inputs import Patches, first_difference


def shared(one: tuple[Ids, Patches], other: tuple[Ids, Patches]) -> int:
    """How many of two rows' first tokens have the same keys and values."""
    (ids, patches), (other_ids, other_patches) = one, other
    same = next(compress(count(), map(ne, ids, other_ids)), min(len(ids), len(other_ids)))
    return first_difference(patches, other_patches, same)


@dataclass(frozen=True, eq=False)
class Span:
    """Of consecutive tokens. Each tensor is [layers, heads, tokens, size]."""

    keys: Tensor
    values: Tensor

    def __len__(self) -> int:
        return self.keys.shape[2]

    def part(self, start: int, stop: int) -> "Span":
        return Span(self.keys[:, :, start:stop], self.values[:, :, start:stop])


Parts = tuple[tuple[Span, int], ...]
"""Spans in order, each with how many of its first tokens belong."""


@dataclass(frozen=True)
class RowCache:
    ids: Ids
    patches: Patches
    parts: Parts

    def shared_with(self, ids: Ids, patches: Patches) -> int:
        return shared((self.ids, self.patches), (ids, patches))

    def first(self, tokens: int) -> Parts:
        parts = []
        for span, length in self.parts:
            if tokens > 0:
                parts.append((span, min(length, tokens)))
            tokens -= length
        return tuple(parts)

    def copy_into(self, target: Span, start: int, stop: int) -> None:
        """Puts the tokens from `start` to `stop` at the target's beginning."""
        at = 0
        for span, length in self.first(stop):
            skipped = max(start - at, 0)
            if skipped < length:
                place = slice(at + skipped - start, at + length - start)
                target.keys[:, :, place] = span.keys[:, :, skipped:length]
                target.values[:, :, place] = span.values[:, :, skipped:length]
            at += length
