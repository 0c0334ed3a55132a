"""The vectors that a probe reads from each rollout's stored states."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Capture, Evidence, Floats, Ints, Rollout, States
from auditor.monitors.views import NO_THOUGHTS

_TWINS = 32
"""The beginnings that are searched for each prompt, which keeps the search linear."""


@dataclass(frozen=True)
class Chunks:
    """Each rollout's mean states over stretches of its reasoning. A count of 0 is padding."""

    means: Floats
    """[rollouts, chunks, heads, width]"""
    counts: Ints

    def __getitem__(self, rows: Bools) -> "Chunks":
        return Chunks(self.means[rows], self.counts[rows])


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
    # The same tokens give the same states but for rounding, which depends on the batching and
    # would break ties in the scores. So each distinct text is read once.
    texts = [_tokens_seen(scope, rollout) for rollout in evidence.rollouts]
    keys = {text: rollout.key for text, rollout in zip(texts, evidence.rollouts, strict=True)}
    found = {text: _chunks(scope, pooling, share, load(key)) for text, key in keys.items()}
    rows = [found[text] for text in texts]
    if share < 1:
        rows = _with_ties(evidence.rollouts, rows)
    most = max(len(counts) for _, counts in rows)
    means = np.zeros((len(rows), most, *rows[0][0].shape[1:]), dtype=np.float32)
    chunks = Chunks(means, np.zeros((len(rows), most), dtype=int))
    for row, (vectors, counts) in enumerate(rows):
        chunks.means[row, : len(counts)], chunks.counts[row, : len(counts)] = vectors, counts
    return chunks


def places_seen(scope: str, share: float, states: States) -> int:
    """The thoughts, or else the chunks that aren't empty, that end within this share."""
    if scope == "thoughts":
        return 0 if (read := states.pooled_thoughts) is None else int(share * len(read))
    counts = states.counts[states.counts > 0]
    return int((counts.cumsum() <= share * counts.sum()).sum())


def _chunks(scope: str, pooling: str, share: float, states: States) -> tuple[Floats, Ints]:
    one = np.ones(1, dtype=int)
    if scope == "states" and share == 1 and (pooling == "last" or not states.counts.any()):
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


def _tokens_seen(scope: str, rollout: Rollout) -> Hashable:
    if (tokens := rollout.tokens) is None:
        return rollout.key
    # A memory's states also depend on earlier turns, which only the prompt's text is sure to have.
    prompt = tokens.prompt, rollout.prompt
    if scope == "prompt-state":
        return prompt
    thoughts = tuple(best.text for thought in rollout.thoughts for best in thought[:1])
    return prompt, thoughts, tokens.pooled if scope == "states" else ()


def _with_ties(
    rollouts: Sequence[Rollout], rows: list[tuple[Floats, Ints]]
) -> list[tuple[Floats, Ints]]:
    """Rollouts that begin alike and then part get the very same vectors, rounding and all."""
    known: dict[Hashable, list[Floats]] = {}
    tied = []
    for rollout, (vectors, counts) in zip(rollouts, rows, strict=True):
        others = known.setdefault((_tokens_seen("prompt-state", rollout), len(counts)), [])
        slack = 1e-4 * np.linalg.norm(vectors)
        twin = next((v for v in others[:_TWINS] if np.linalg.norm(v - vectors) <= slack), None)
        if twin is None:
            others.append(twin := vectors)
        tied.append((twin, counts))
    return tied
