"""The cache of rows that are being decoded, and attention over it.

Each row has a lane with room for all that it may write, so that a step copies nothing. A row that
ends changes places with the last live one, and leaves its lane to a new row once its cache has been
let go. So the lanes are made once.

On a CPU, a prompt that several rows share is held and read once, apart from their lanes. Padding is
zeroed as well as masked, since a NaN left in memory would pass through a mask.
"""

from collections import abc
from functools import cache, partial
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from auditor.engine.attention import Attend, Call, distance_mask
from auditor.engine.cache import Parts, RowCache, Span
from auditor.engine.network import Network
from auditor.engine.rows import Prompt, Sequence
from auditor.engine.softmax import attention, sunk, weighed

_HEADS = slice(1, 3)


def can_share_prompts(network: Network) -> bool:
    is_on_cpu = network.device.type == "cpu"
    return is_on_cpu and network.rooms.has_square_heads and not any(network.windows)


class Lanes:
    def __init__(self, network: Network, rows: abc.Sequence[Sequence]) -> None:
        """Vacant, with room for these rows."""
        self._network, self.count = network, len(rows)
        is_shared = can_share_prompts(network) and len({row.key for row in rows}) < len(rows)
        self._prompts = _Prompts(network) if is_shared else None
        self._room = network.rooms.new(max(map(self._need, rows)), len(rows))
        self._lengths: list[int] = []
        self._left: WeakValueDictionary[int, Span] = WeakValueDictionary()
        """By lane, the caches of rows that have ended."""

    @property
    def shares_prompts(self) -> bool:
        return self._prompts is not None

    @property
    def vacant(self) -> int:
        return min(self._left, default=self.count) - len(self._lengths)

    def suits(self, row: Sequence) -> bool:
        """A much shorter row is better off in a later batch, which will have more lanes."""
        return len(self._room) // 2 <= self._need(row) <= len(self._room)

    def add(self, rows: abc.Sequence[Sequence], caches: abc.Sequence[RowCache]) -> None:
        first, before = len(self._lengths), max(self._lengths, default=0)
        if self._prompts:
            self._prompts.add([row.key for row in rows], caches)
        self._lengths += [0 if self._prompts else len(held.ids) for held in caches]
        longest = max(self._lengths)
        self._room.rows(slice(first)).part(before, longest).zero()
        for lane, held in enumerate(caches, start=first):
            own, length = self._room.rows(lane), self._lengths[lane]
            own.part(length, longest).zero()
            held.copy_into(own, 0, length)

    def keep(self, rows: list[int]) -> dict[int, Parts]:
        """Gives the caches of the others."""
        used = self._room.part(0, max(self._lengths))
        order = list(range(len(self._lengths)))
        for lane, row in enumerate(rows):
            if order[lane] != row:
                other = order.index(row)
                used.rows(lane).swap(used.rows(other))
                order[lane], order[other] = row, order[lane]
        ended = {}
        for lane, row in enumerate(order[len(rows) :], start=len(rows)):
            self._left[lane] = own = used.rows(lane).part(0, self._lengths[row])
            spans = (self._prompts.span(row), own) if self._prompts else (own,)
            ended[row] = tuple((span, len(span)) for span in spans)
        self._lengths = [self._lengths[row] for row in rows]
        if self._prompts:
            self._prompts.keep(rows)
        return ended

    def step(self) -> Attend:
        """Attention for one more token in each row."""
        rows, longest = len(self._lengths), max(self._lengths) + 1
        ends = self._network.tensor(self._lengths)
        self._lengths = [length + 1 for length in self._lengths]
        shortest, live = min(self._lengths), self._room.rows(slice(rows)).part(0, longest)
        masks = cache(partial(_mask, self._lengths, live.stacks[0]))
        if shortest < longest:
            live.part(longest - 1, longest).zero()
        every, each = slice(None), torch.arange(rows, device=ends.device)
        new = (each, every, ends) if shortest < longest else (every, every, -1)

        def attend(call: Call) -> Tensor:
            (keys, values), mask = live.layer(call.layer), masks(call.window)
            keys[new], values[new] = call.key, call.value
            # Queries that share a key head stand where a prompt's tokens would.
            query = call.query.contiguous().view(rows, keys.shape[1], -1, keys.shape[3])
            if self._prompts is None:
                if call.window and mask is not None and shortest > call.window:
                    seen = slice(shortest - call.window, None)
                    keys, values, mask = keys[:, :, seen], values[:, :, seen], mask[..., seen]
                return attention(call, query, keys, values, mask, _HEADS).flatten(1, 2)
            own, own_weight = weighed(call, query, keys, values, mask)
            found, weight = self._prompts.attend(call, query)
            found.lerp_(own, torch.sigmoid(own_weight - weight).to(own.dtype)[..., None])
            if call.sinks is not None:
                found = sunk(call, found, torch.logaddexp(own_weight, weight), _HEADS)
            return found.flatten(1, 2)

        return attend

    def _need(self, row: Sequence) -> int:
        return row.max_new + (0 if self._prompts else len(row.prompt))


class _Prompts:
    """The distinct prompts, padded on the right. Each is read by all its rows' queries at once."""

    def __init__(self, network: Network) -> None:
        self._rooms = network.rooms
        self._of_row: list[Prompt] = []
        self._spans: dict[Prompt, Span] = {}
        self._seats: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def span(self, row: int) -> Span:
        return self._spans[self._of_row[row]]

    def add(self, prompts: list[Prompt], rows: abc.Sequence[RowCache]) -> None:
        self._hold(dict(zip(prompts, rows, strict=True)))
        self._of_row += prompts

    def keep(self, rows: list[int]) -> None:
        self._of_row, self._seats = [self._of_row[row] for row in rows], {}
        # Not in place, and so not at once: rows that have ended may still refer to their prompts.
        if rows and 2 * len(set(self._of_row)) <= len(self._spans):
            self._hold({})

    def attend(self, call: Call, query: Tensor) -> tuple[Tensor, Tensor]:
        """For queries [rows, key heads, queries to each, size]: the result, and its log weight."""
        rows, heads, each, size = query.shape
        if (heads, each) not in self._seats:
            self._seats[heads, each] = self._seat(heads, each)
        taken, back = self._seats[heads, each]
        seated = query.view(-1, size).index_select(0, taken).view(len(self._spans), heads, -1, size)
        found, weight = weighed(call, seated, *self._room.layer(call.layer), self._mask)
        found, weight = (t.flatten(0, 2).index_select(0, back) for t in (found, weight))
        return found.view_as(query), weight.view(rows, heads, each)

    def _seat(self, heads: int, each: int) -> tuple[Tensor, Tensor]:
        """The query for each seat [prompts, heads, most rows, each], and each query's seat."""
        places = {prompt: place for place, prompt in enumerate(self._spans)}
        of_row, counts, ranks = [places[p] for p in self._of_row], [0] * len(places), []
        for place in of_row:
            ranks.append(counts[place])
            counts[place] += 1
        taken = torch.zeros(len(counts) * heads * max(counts) * each, dtype=torch.long)
        seats = torch.arange(len(taken)).view(len(counts), heads, -1, each)
        back = seats[of_row, :, ranks].flatten()
        taken[back] = torch.arange(len(back))
        return taken, back

    def _hold(self, added: dict[Prompt, RowCache]) -> None:
        """Moves to a new room, with these and the prompts that are still in use."""
        caches = {p: RowCache(*p, ((self._spans[p], len(p[0])),)) for p in set(self._of_row)}
        caches = {prompt: caches[prompt] for prompt in self._of_row} | added
        lengths = [len(ids) for ids, _ in caches]
        self._room, self._spans = self._rooms.new(max(lengths), len(caches)), {}
        self._room.zero()
        for place, (prompt, held) in enumerate(caches.items()):
            self._spans[prompt] = span = self._room.rows(place).part(0, lengths[place])
            held.copy_into(span, 0, len(span))
        self._mask = _mask(lengths, self._room.stacks[0])
        self._seats = {}


def _mask(lengths: list[int], like: Tensor, window: int | None = None) -> Tensor | None:
    """[rows, 1, 1, longest] for a query at each row's end, or None if all keys are seen."""
    if min(lengths) == max(lengths) <= (window or max(lengths)):
        return None
    ends = torch.tensor(lengths, device=like.device)[:, None, None, None] - 1
    return distance_mask(ends - torch.arange(max(lengths), device=like.device), like, window)
