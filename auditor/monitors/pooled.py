"""The vectors that a probe reads from each rollout's stored states."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.halves import Halves
from auditor.core.records import Bools, Capture, Evidence, Floats, Ints, Rollout, States
from auditor.monitors.views import NO_THOUGHTS

_VALUES_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Chunks:
    """Each rollout's mean states over stretches of its reasoning. A count of 0 is padding."""

    halves: Halves
    """[rollouts, chunks, heads, width]. In float32, a large model's would take gigabytes."""
    counts: Ints

    def __getitem__(self, rows: Bools) -> "Chunks":
        return Chunks(self.halves[rows], self.counts[rows])

    def means(self, heads: slice = slice(None)) -> Floats:
        return self.halves[:, :, heads].floats()

    def blocks(self) -> list[slice]:
        """The heads, a few at a time."""
        rows, chunks, heads, width = self.halves.shape
        size = max(1, _VALUES_AT_ONCE // max(rows * chunks * width, 1))
        return [slice(start, start + size) for start in range(0, heads, size)]


def loader(scope: str, evidence: Evidence) -> Callable[[str], States]:
    """Refuses a scope that has nothing in it."""
    if scope == "states":
        evidence.require_chains()
    if evidence.states is None:
        raise NotReportable(evidence.unable.get("states", "There are no hidden states."))
    if scope == "thoughts" and not any(rollout.thoughts for rollout in evidence.rollouts):
        raise NotReportable(NO_THOUGHTS)
    if scope == "states" and not any(r.reasoning or r.thoughts for r in evidence.rollouts):
        raise evidence.lacks("reasoning")
    return evidence.states


def read(scope: str, pooling: str, share: float, evidence: Evidence) -> Chunks:
    """From the first `share` of each rollout's reasoning. Only attention gets several chunks."""
    load = loader(scope, evidence)
    most = 1
    if pooling == "attention":
        most = max(places_seen(scope, share, load(r.key)) for r in evidence.rollouts) or 1
        most = min(most, Capture.chunks) if scope == "thoughts" else most
    rows, width = len(evidence.rollouts), (first := load(evidence.rollouts[0].key).prompt).shape[1]
    halves = Halves.zeros(rows, most, 1 if scope == "thoughts" else len(first), width)
    counts, seen = np.zeros((rows, most), dtype=int), dict[Hashable, int]()
    for row, rollout in enumerate(evidence.rollouts):
        # The same tokens give the same states but for rounding, which depends on the batching and
        # would break ties in the scores. So each distinct text is read once.
        early = load(rollout.key) if share < 1 else None
        extent = _extent(scope, pooling, share, early) if early else None
        if (twin := seen.setdefault(_tokens_seen(scope, rollout, extent), row)) < row:
            halves[row], counts[row] = halves[twin], counts[twin]
            continue
        vectors, sizes = _chunks(scope, pooling, share, early or load(rollout.key))
        halves[row, : len(sizes)], counts[row, : len(sizes)] = Halves.of(vectors), sizes
    return Chunks(halves, counts)


def places_seen(scope: str, share: float, states: States) -> int:
    """The thoughts, or else the chunks that aren't empty, that end within this share."""
    if scope == "thoughts":
        return 0 if (read := states.pooled_thoughts) is None else int(share * len(read))
    return states.chunks_within(share)


def _chunks(scope: str, pooling: str, share: float, states: States) -> tuple[Floats, Ints]:
    one = np.ones(1, dtype=int)
    if scope == "states" and share == 1 and pooling == "last":
        return states.last[None], one
    if scope == "prompt-state" or not (seen := places_seen(scope, share, states)):
        start = np.zeros_like(states.prompt[:1]) if scope == "thoughts" else states.prompt
        return start[None], one
    if scope == "thoughts":
        assert states.thoughts is not None
        sums, counts = states.thoughts[:seen, None], one.repeat(seen)
        if pooling == "attention":
            sums, counts = _summed(sums)
    else:
        filled = np.flatnonzero(states.counts)[:seen]
        sums, counts = states.sums[filled], states.counts[filled]
    if pooling == "mean":
        return (sums.sum(axis=0) / int(counts.sum()))[None].astype(np.float32), one
    means = (sums / counts[:, None, None]).astype(np.float32)
    return (means[-1:], one) if pooling == "last" else (means, counts)


def _summed(thoughts: Floats) -> tuple[Floats, Ints]:
    import torch

    from probes import chunk_sums

    sums, counts = chunk_sums(torch.tensor(thoughts), Capture.chunks)
    return sums[counts > 0].numpy(), counts[counts > 0].numpy()


def _extent(scope: str, pooling: str, share: float, states: States) -> tuple[int, ...]:
    """The lengths of the stretches that are read. To a mean, they are one."""
    seen = places_seen(scope, share, states)
    lengths = (
        [1] * seen if scope == "thoughts" else states.counts[states.counts > 0][:seen].tolist()
    )
    return (sum(lengths),) if pooling == "mean" else tuple(lengths)


def _tokens_seen(scope: str, rollout: Rollout, extent: tuple[int, ...] | None) -> Hashable:
    """With no `extent`, all the reasoning is read."""
    if (tokens := rollout.tokens) is None:
        return rollout.key
    # A memory's states also depend on earlier turns, which only the prompt's text is sure to have.
    prompt = tokens.prompt, rollout.prompt
    if scope == "prompt-state":
        return prompt
    thoughts = [thought[0].text if thought else "" for thought in rollout.thoughts]
    reasoning = (*thoughts, *(tokens.pooled if scope == "states" else ()))
    return prompt, extent, reasoning if extent is None else reasoning[: sum(extent)]
