"""Keys and values that rows share, without a copy, as far as their tokens are the same."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count
from math import prod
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
    """The keys and values of consecutive tokens."""

    stacks: tuple[Tensor, ...]
    """Keys and then values, for each shape of layer: [layers, *rows, heads, tokens, size]."""
    places: Sequence[tuple[int, int]]
    """For each layer, the stack of its keys, and its index there."""

    def __len__(self) -> int:
        return self.stacks[0].shape[-2]

    def layer(self, layer: int) -> tuple[Tensor, Tensor]:
        stack, index = self.places[layer]
        return self.stacks[stack][index], self.stacks[stack + 1][index]

    def part(self, start: int, stop: int) -> "Span":
        return Span(tuple(stack[..., start:stop, :] for stack in self.stacks), self.places)

    def rows(self, rows: int | slice) -> "Span":
        return Span(tuple(stack[:, rows] for stack in self.stacks), self.places)

    def zero(self) -> None:
        for stack in self.stacks:
            stack.zero_()

    def copy_from(self, other: "Span") -> None:
        for own, theirs in zip(self.stacks, other.stacks, strict=True):
            own.copy_(theirs)

    def swap(self, other: "Span") -> None:
        for own, theirs in zip(self.stacks, other.stacks, strict=True):
            kept = own.clone()
            own.copy_(theirs)
            theirs.copy_(kept)
            del kept


class Rooms:
    """Makes spans, and counts their tokens for as long as anything refers to them."""

    def __init__(self, sizes: Sequence[tuple[int, int, int]], like: Tensor) -> None:
        """For each layer: its key heads, and the size of a key and of a value."""
        kinds = list(dict.fromkeys(sizes))
        self._places = [(2 * kinds.index(s), sizes[:n].count(s)) for n, s in enumerate(sizes)]
        self._shapes = [(sizes.count(kind), kind[0], size) for kind in kinds for size in kind[1:]]
        self._like = like
        self.token_bytes = sum(map(prod, self._shapes)) * like.itemsize
        self.has_square_heads = all(key == value for _, key, value in kinds)
        self.held = 0

    def new(self, tokens: int, *rows: int) -> Span:
        """Uninitialised."""
        empty = self._like.new_empty
        stacks = tuple(empty(n, *rows, heads, tokens, size) for n, heads, size in self._shapes)
        self._count(tokens * prod(rows))
        weakref.finalize(stacks[0].untyped_storage(), self._count, -tokens * prod(rows))
        return Span(stacks, self._places)

    def _count(self, tokens: int) -> None:
        self.held += tokens


Parts = tuple[tuple[Span, int], ...]
"""Spans in order, each with how many of its first tokens belong."""


@dataclass
class RowCache:
    ids: Ids
    patches: Patches
    parts: Parts

    def release(self) -> None:
        """Frees its memory, whoever still refers to it. A later branch reads its own prompt."""
        self.ids, self.parts = (), ()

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
                place = target.part(at + skipped - start, at + length - start)
                place.copy_from(span.part(skipped, length))
            at += length
