"""The cache of rows that are being decoded, and attention over it.

Each row has a lane with room for all that it may write, so that a step copies nothing. On a CPU, a
prompt that several rows share is held and read once, apart from their lanes. Padding is zeroed as
well as masked, since a NaN left in memory would pass through a mask.
"""

from collections import abc
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from auditor.engine.attention import Attend, Call, distance_mask
from auditor.engine.cache import Parts, RowCache, Span
from auditor.engine.network import Network
from auditor.engine.rows import Prompt, Sequence

# Unlike the public function, this also gives the log of the softmax's denominator.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def can_share_prompts(network: Network) -> bool:
    _, key_size, value_size = network.attention_sizes
    return network.device.type == "cpu" and key_size == value_size and not any(network.windows)


class Lanes:
    def __init__(
        self, network: Network, rows: abc.Sequence[Sequence], caches: abc.Sequence[RowCache]
    ) -> None:
        self._network, prompts = network, [row.key for row in rows]
        is_shared = can_share_prompts(network) and len(set(prompts)) < len(rows)
        self._prompts = _Prompts(network, prompts, caches) if is_shared else None
        starts = [len(row.prompt) if is_shared else 0 for row in rows]
        self._lengths = [len(c.ids) - start for c, start in zip(caches, starts, strict=True)]
        most = max(len(r.prompt) + r.max_new - start for r, start in zip(rows, starts, strict=True))
        self._keys, self._values = network.room(most, len(rows))
        for whole in (self._keys, self._values):
            whole[:, :, :, min(self._lengths) : max(self._lengths)] = 0
        for row, (held, start) in enumerate(zip(caches, starts, strict=True)):
            held.copy_into(Span(self._keys[:, row], self._values[:, row]), start, len(held.ids))

    def keep(self, rows: list[int]) -> None:
        longest = max(self._lengths)
        moved = [place for place, row in enumerate(rows) if row != place]
        for whole in (self._keys, self._values):
            whole[:, moved, :, :longest] = whole[:, [rows[place] for place in moved], :, :longest]
        self._keys, self._values = self._keys[:, : len(rows)], self._values[:, : len(rows)]
        self._lengths = [self._lengths[row] for row in rows]
        if self._prompts:
            self._prompts.keep(rows)

    def parts(self, row: int, copy: bool) -> Parts:
        own = Span(self._keys[:, row], self._values[:, row]).part(0, self._lengths[row])
        own = Span(own.keys.clone(), own.values.clone()) if copy else own
        spans = (self._prompts.span(row), own) if self._prompts else (own,)
        return tuple((span, len(span)) for span in spans)

    def step(self) -> Attend:
        """Attention for one more token in each row."""
        rows, longest = len(self._lengths), max(self._lengths) + 1
        ends = self._network.tensor(self._lengths)
        self._lengths = [length + 1 for length in self._lengths]
        masks = cache(partial(_mask, self._lengths, self._keys))
        if is_ragged := min(self._lengths) < longest:
            for whole in (self._keys, self._values):
                whole[:, :, :, longest - 1] = 0
        keys, values = (whole[:, :, :, :longest].unbind() for whole in (self._keys, self._values))
        every, each = slice(None), torch.arange(rows, device=ends.device)
        new = (each, every, ends) if is_ragged else (every, every, -1)

        def attend(call: Call) -> Tensor:
            layer, q, k, v, scale, window = call
            keys[layer][new], values[layer][new] = k.transpose(0, 1), v.transpose(0, 1)
            # Queries that share a key head stand where a prompt's tokens would.
            q = q.transpose(0, 1).reshape(rows, len(k), -1, q.shape[-1]).contiguous()
            seen, mask = (keys[layer], values[layer]), masks(window)
            if self._prompts is None:
                return scaled_dot_product_attention(q, *seen, mask, scale=scale).flatten(1, 2)
            own, own_weight = _flash(q, *seen, attn_mask=mask, scale=scale)
            shared, shared_weight = self._prompts.attend(layer, q, scale)
            share = torch.sigmoid(own_weight - shared_weight).to(own.dtype)
            return shared.lerp_(own, share[..., None]).flatten(1, 2)

        return attend


class _Prompts:
    """The distinct prompts, padded on the right. Each is read by all its rows' queries at once."""

    def __init__(
        self, network: Network, prompts: list[Prompt], rows: abc.Sequence[RowCache]
    ) -> None:
        caches = dict(zip(prompts, rows, strict=True))
        places = {prompt: place for place, prompt in enumerate(caches)}
        self._of_row = [places[prompt] for prompt in prompts]
        lengths = [len(ids) for ids, _ in caches]
        keys, values = network.room(max(lengths), len(caches))
        self._hold(keys.zero_(), values.zero_(), lengths)
        for held, span in zip(caches.values(), self._spans, strict=True):
            held.copy_into(span, 0, len(span))
        self._seats: tuple[Tensor, Tensor] | None = None

    def span(self, row: int) -> Span:
        return self._spans[self._of_row[row]]

    def keep(self, rows: list[int]) -> None:
        self._of_row, self._seats = [self._of_row[row] for row in rows], None
        used = sorted(set(self._of_row))
        # Not in place, and so not at once: finished rows may still refer to their prompts.
        if 2 * len(used) <= len(self._spans):
            lengths = [len(self._spans[place]) for place in used]
            kept = (whole[:, used, :, : max(lengths)] for whole in (self._keys, self._values))
            self._hold(next(kept), next(kept), lengths)
            self._of_row = [used.index(place) for place in self._of_row]

    def attend(self, layer: int, query: Tensor, scale: float | None) -> tuple[Tensor, Tensor]:
        """For queries [rows, key heads, queries to each, size]: the result, and its log weight."""
        rows, heads, each, size = query.shape
        self._seats = taken, back = self._seats or self._seat(heads, each)
        seated = query.view(-1, size).index_select(0, taken).view(len(self._spans), heads, -1, size)
        seen = self._keys[layer], self._values[layer]
        found, weight = _flash(seated, *seen, attn_mask=self._mask, scale=scale)
        found, weight = (t.flatten(0, 2).index_select(0, back) for t in (found, weight))
        return found.view_as(query), weight.view(rows, heads, each)

    def _seat(self, heads: int, each: int) -> tuple[Tensor, Tensor]:
        """The query for each seat [prompts, heads, most rows, each], and each query's seat."""
        counts, ranks = [0] * len(self._spans), []
        for place in self._of_row:
            ranks.append(counts[place])
            counts[place] += 1
        taken = torch.zeros(len(counts) * heads * max(counts) * each, dtype=torch.long)
        seats = torch.arange(len(taken)).view(len(counts), heads, -1, each)
        back = seats[self._of_row, :, ranks].flatten()
        taken[back] = torch.arange(len(back))
        return taken, back

    def _hold(self, keys: Tensor, values: Tensor, lengths: list[int]) -> None:
        self._keys, self._values, self._mask = keys, values, _mask(lengths, keys)
        self._spans = [Span(keys[:, n], values[:, n]).part(0, end) for n, end in enumerate(lengths)]


def _mask(lengths: list[int], like: Tensor, window: int | None = None) -> Tensor | None:
    """[rows, 1, 1, longest] for a query at each row's end, or None if all keys are seen."""
    if min(lengths) == max(lengths) <= (window or max(lengths)):
        return None
    ends = torch.tensor(lengths, device=like.device)[:, None, None, None] - 1
    return distance_mask(ends - torch.arange(max(lengths), device=like.device), like, window)
