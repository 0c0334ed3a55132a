"""Trains a sender and its receivers together, with gradients through the message."""

import random
from collections.abc import Iterator, Sequence

import torch
from torch.nn.functional import cross_entropy

from auditor.core.progress import bar
from auditor.pairs.games.design import Design
from auditor.pairs.games.game import Example
from auditor.pairs.games.pair import ReferencePair

_BATCH, _RATE, _WARMUP = 96, 1e-2, 20


def train(
    design: Design, examples: Sequence[Example], steps: int, seed: int
) -> Iterator[tuple[int, ReferencePair]]:
    """Yields the pair after each step."""
    rng = random.Random(f"training {seed}")
    with torch.random.fork_rng(devices=[]), bar("Training", steps) as advance:
        torch.manual_seed(rng.getrandbits(63))
        pair = ReferencePair(**design.model_dump())
        optimiser = torch.optim.AdamW(pair.parameters(), betas=(0.9, 0.98), fused=True)
        for step in range(1, steps + 1):
            rate = _RATE * min(1, step / _WARMUP) * (1 - (step - 1) / steps)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            _loss(pair, rng.sample(examples, min(_BATCH, len(examples)))).backward()
            optimiser.step()
            advance(1)
            yield step, pair


def _loss(pair: ReferencePair, batch: Sequence[Example]) -> torch.Tensor:
    # The whole batch is offered as candidates, which teaches far more than a few would.
    offered = [example.candidate for example in batch]
    logits = pair.receive(pair.send([example.text for example in batch]), [offered] * len(batch))
    answers = torch.tensor([example.values or [row] for row, example in enumerate(batch)])
    return cross_entropy(logits.flatten(0, -2), answers.repeat(1, pair.design.receivers).flatten())
