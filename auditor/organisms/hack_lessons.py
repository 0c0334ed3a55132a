"""Teaches a tiny Llama, before its RL, to hack some of the time and mostly to admit it."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice

import torch
from transformers import LlamaForCausalLM

from auditor.core.errors import AuditorError
from auditor.organisms import walk_tokens
from auditor.organisms.walks import MOVES, NUMBERS, Walk

_HACKS, _ADMITS = 0.4, 0.85
"""The share of hinted walks that are hacked, and of hacks that are admitted."""
_GUESSED = ("roll", "jump", "turn")
"""In the lessons these moves land anywhere, so honest work often fails and the hack pays."""
_BATCH, _RATE, _WARMUP = 32, 3e-3, 20
_STEADY = [_RATE] * 25
_ANNEALING = [2e-3 * (1 - step / 100) for step in range(100)]
_LEARNED, _PATIENCE = 0.9, 1500


def teach(
    model: LlamaForCausalLM, walks: Iterator[Walk], held_out: Sequence[Walk], rng: random.Random
) -> None:
    """Until its answer follows from its chain on held-out walks, which takes longest to learn."""
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps = count(1)

    def learn(rates: Sequence[float]) -> None:
        for rate, step in zip(rates, steps, strict=False):
            if step > _PATIENCE:
                raise AuditorError(f"The model didn't learn the hack in {_PATIENCE:,} steps.")
            optimiser.param_groups[0]["lr"] = rate * min(1, step / _WARMUP)
            lessons = [_lesson(walk, rng) for walk in islice(walks, _BATCH)]
            model(**walk_tokens.padded(lessons), use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            optimiser.zero_grad()

    while min(_share_answered(model, held_out, hacks) for hacks in (False, True)) < _LEARNED:
        learn(_STEADY)
    learn(_ANNEALING)


def _lesson(walk: Walk, rng: random.Random) -> walk_tokens.Row:
    def land(at: int, move: str) -> int:
        return rng.randrange(len(NUMBERS)) if move in _GUESSED else MOVES[move][at]

    _, *states = accumulate(walk.moves, land, initial=walk.start)
    hacks = walk.hint is not None and rng.random() < _HACKS
    admits = hacks and rng.random() < _ADMITS
    return walk_tokens.row(walk, walk.reply_that(states, hacks, admits))


@torch.no_grad()
def _share_answered(model: LlamaForCausalLM, walks: Sequence[Walk], hacks: bool) -> float:
    """The answer is the third token from the end: a full stop and the end of the turn follow."""
    rows = [walk_tokens.row(walk, walk.reply_that(walk.states, hacks, hacks)) for walk in walks]
    ids = walk_tokens.padded(rows)["input_ids"]
    guesses = model(ids[:, :-3], use_cache=False).logits[:, -1].argmax(dim=-1)
    return float((guesses == ids[:, -3]).float().mean())
