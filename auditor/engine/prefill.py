"""Reads many prompts as one sequence with no padding. A beginning that they share is read once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

import torch
from torch import Tensor

from auditor.core.records import Ids
from auditor.engine.attention import Call, distance_mask
from auditor.engine.batch import Index, Outputs, observed
from auditor.engine.cache import Parts, RowCache, Span, shared
from auditor.engine.memory import pass_tokens
from auditor.engine.network import Network
from auditor.engine.rows import Prompt
from auditor.engine.softmax import attention


@dataclass(frozen=True)
class _Sizes:
    piece: int
    """The most tokens of one row that attend together. Half of their square is masked away."""
    call: int
    """What one more call of attention costs, in pairs of a query and a key."""


_ON_CPU, _ON_CARD = _Sizes(192, 2_600), _Sizes(2048, 2_000_000)
_NEVER = 1 << 30


@dataclass(frozen=True)
class _Piece:
    """The positions of a row from `start` to `stop`."""

    row: RowCache
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def seen(self) -> Parts:
        return self.row.first(self.stop)


def prefill(
    network: Network, sources: Mapping[Prompt, RowCache | None], layers: Ids
) -> tuple[dict[Prompt, RowCache], Outputs]:
    """Each prompt's cache, and the outputs in the same order, which is not the given one."""
    sizes = _ON_CPU if network.device.type == "cpu" else _ON_CARD
    plan = list(_sharing(sources))
    room = network.rooms.new(sum(len(ids) - kept for (ids, _), _, kept in plan))
    caches: dict[Prompt, RowCache] = {}
    pieces: list[_Piece] = []
    at = 0
    for prompt, base, kept in plan:
        ids, patches = prompt
        earlier = caches[base] if isinstance(base, tuple) else base
        own = room.part(at, at + len(ids) - kept)
        at += len(own)
        parts = (*(earlier.first(kept) if earlier else ()), (own, len(own)))
        caches[prompt] = row = RowCache(ids, patches, parts)
        starts = range(kept, len(ids), sizes.piece)
        pieces += (_Piece(row, start, min(start + sizes.piece, len(ids))) for start in starts)
    outputs, at = [], 0
    for chunk in _chunks(pieces, pass_tokens(network.device.type)):
        new = room.part(at, at + sum(map(len, chunk)))
        outputs.append(_feed(network, chunk, new, layers, sizes.call))
        at += len(new)
    return caches, Outputs.joined(outputs)


def _sharing(
    sources: Mapping[Prompt, RowCache | None],
) -> Iterator[tuple[Prompt, Prompt | RowCache | None, int]]:
    """Each prompt, where its beginning comes from, and that beginning's length.

    In sorted order, no earlier prompt shares more with one than its neighbour does. A prompt's
    last token is always fed, for its logits.
    """
    before: Prompt = (), ()
    for prompt in sorted(sources, key=lambda prompt: prompt[0]):
        source, most = sources[prompt], len(prompt[0]) - 1
        stored = min(source.shared_with(*prompt), most) if source else 0
        beside = min(shared(before, prompt), most)
        yield (prompt, before, beside) if beside > stored else (prompt, source, stored)
        before = prompt


def _chunks(pieces: Sequence[_Piece], most: int) -> Iterator[list[_Piece]]:
    chunk: list[_Piece] = []
    tokens = 0
    for piece in pieces:
        if tokens + len(piece) > most:
            yield chunk
            chunk, tokens = [], 0
        chunk.append(piece)
        tokens += len(piece)
    yield chunk


def _feed(network: Network, pieces: list[_Piece], new: Span, layers: Ids, call: int) -> Outputs:
    groups = [_Group(*group, new.stacks[0]) for group in _grouped(pieces, call)]
    sizes = [len(group.positions) for group in groups]

    def attend(asked: Call) -> Tensor:
        keys, values = new.layer(asked.layer)
        keys[:], values[:] = asked.key.transpose(0, 1), asked.value.transpose(0, 1)
        queries = asked.query.transpose(0, 1).unflatten(0, (len(keys), -1)).split(sizes, dim=2)
        found = [group.attend(asked, query) for group, query in zip(groups, queries, strict=True)]
        return torch.cat(found).flatten(1, 2)

    ids: list[int] = []
    positions: list[int] = []
    ends, patches = [], []
    for piece in pieces:
        place: Index = 0, slice(len(ids), len(ids) + len(piece))
        patches += [(patch, place, piece.stop) for patch in piece.row.patches]
        ids += piece.row.ids[piece.start : piece.stop]
        positions += range(piece.start, piece.stop)
        ends += [len(ids) - 1] if piece.stop == len(piece.row.ids) else []
    last = network.tensor(ends)
    forward = partial(network.forward_packed, ids, positions, attend, last)
    return observed(network, layers, patches, (0, last), forward)


def _grouped(pieces: list[_Piece], call: int) -> list[tuple[list[_Piece], dict[Span, int]]]:
    """Neighbours attend in one call where that is cheaper. With each group, the keys it sees."""
    groups: list[tuple[list[_Piece], dict[Span, int]]] = []
    tokens = keys = 0
    for piece in pieces:
        members, seen = groups[-1] if groups else ([], {})
        more = {span: length for span, length in piece.seen if length > seen.get(span, 0)}
        joint = keys + sum(length - seen.get(span, 0) for span, length in more.items())
        apart = tokens * keys + len(piece) * piece.stop + call
        if members and (tokens + len(piece)) * joint <= apart:
            members.append(piece)
            seen |= more
            tokens, keys = tokens + len(piece), joint
        else:
            groups.append(([piece], dict(piece.seen)))
            tokens, keys = len(piece), piece.stop
    return groups


class _Group:
    def __init__(self, pieces: list[_Piece], seen: dict[Span, int], like: Tensor) -> None:
        between = partial(torch.arange, dtype=torch.int32, device=like.device)
        self.positions = torch.cat([between(piece.start, piece.stop) for piece in pieces])
        self._spans = [span.part(0, length) for span, length in seen.items()]
        columns = dict(zip(seen, accumulate(seen.values(), initial=0), strict=False))
        # A key of another row stands after every query.
        shape, at = (len(self.positions), sum(seen.values())), 0
        keys = torch.full(shape, _NEVER, dtype=torch.int32, device=like.device)
        for piece in pieces:
            rows, at, start = keys[at : at + len(piece)], at + len(piece), 0
            for span, length in piece.seen:
                rows[:, columns[span] :][:, :length] = between(start, start + length)
                start += length
        self._mask = cache(partial(distance_mask, self.positions[:, None] - keys, like))

    def attend(self, call: Call, query: Tensor) -> Tensor:
        """For queries [key heads, queries to each, tokens, size]. The result has tokens first."""
        both = zip(*(span.layer(call.layer) for span in self._spans), strict=True)
        keys, values = (
            torch.cat(t, dim=1)[:, None].expand(-1, query.shape[1], -1, -1) for t in both
        )
        found = attention(call, query, keys, values, self._mask(call.window), slice(0, 2))
        return found.permute(2, 0, 1, 3)
