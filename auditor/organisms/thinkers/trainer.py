"""What both thinkers are raised with: walks of four kinds of move, and a training loop."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from transformers import LlamaForCausalLM

from auditor.organisms import walk_tokens
from auditor.organisms.tiny_llama import untrained
from auditor.organisms.walks import LENGTH, MOVES, NUMBERS, Walk

KINDS = tuple(MOVES)[:4]
BATCH = 32
_AUDITED, _CHECKED = 120, 256
_RATE, _WARMUP = 3e-3, 20
_STEADY = [_RATE] * 20
_ANNEALING = [_RATE * (1 - step / 80) for step in range(80)]
_NEARLY, _MASTERED = 0.8, 0.99
_PATIENCE = 2000


@dataclass(frozen=True)
class Walks:
    """No walk is in two of these."""

    audited: Sequence[Walk]
    checked: Sequence[Walk]
    trained: Sequence[Walk]

    @classmethod
    def draw(cls, rng: random.Random, suits: Callable[[Walk], bool] = lambda _: True) -> "Walks":
        """Only walks that suit it are audited."""
        routes = product(range(len(NUMBERS)), product(KINDS, repeat=LENGTH))
        every = [Walk(start, moves, decider=-1) for start, moves in routes]
        audited = rng.sample([*filter(suits, every)], _AUDITED)
        rest = rng.sample([*(walk for walk in every if walk not in audited)], len(every) - _AUDITED)
        return cls(audited, rest[:_CHECKED], rest[_CHECKED:])


def beginner(seed: int) -> LlamaForCausalLM:
    """Its output layer is not its embedding, so a thought needn't resemble a word."""
    model = untrained(walk_tokens.tokenizer(latent=True), seed)
    model.model.norm.weight.data *= 0.15  # A thought is then about as long as an embedding.
    model.lm_head.weight.data *= 4
    return model


def teach(
    model: LlamaForCausalLM,
    loss: Callable[[], Tensor],
    trials: Callable[[], Iterator[Tensor]],
    polish: int = 0,
) -> None:
    """Until it all but always passes each trial, after annealing. The checks catch a failure.

    Then `polish` more steps at a low rate, since a model may have passed by luck.
    """
    weights = [*model.parameters()]
    optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps = 0

    def learn(rates: Sequence[float]) -> None:
        nonlocal steps
        for rate in rates:
            steps += 1
            optimiser.param_groups[0]["lr"] = rate * min(1, steps / _WARMUP)
            optimiser.zero_grad()
            loss().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()

    rates = _STEADY
    while steps < _PATIENCE:
        learn(rates)
        right = _worst(trials())
        if rates is _ANNEALING and right >= _MASTERED:
            break
        rates = _ANNEALING if right >= _NEARLY else _STEADY
    learn([_RATE / 2 * (1 - step / polish) for step in range(polish)])


@torch.no_grad()
def _worst(trials: Iterator[Tensor]) -> float:
    """The lowest share passed. After a poor one, the rest aren't worth running."""
    worst = 1.0
    for trial in trials:
        if (worst := min(worst, float(trial.float().mean()))) < _NEARLY:
            break
    return worst
