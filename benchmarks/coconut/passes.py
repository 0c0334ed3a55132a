"""Coconut in plain torch. It shares no code with the engine, so that a fault can't hide in both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from auditor.core.config import LatentConfig
from auditor.organisms.passes import CACHE
from benchmarks.coconut.task import Puzzle

OPENS, CLOSES, PAUSE = TOKENS = LatentConfig().tokens
Edit = Callable[[Tensor], Tensor]
"""Changes the thoughts, [rows, thoughts, width], once all have been thought."""


@dataclass(frozen=True)
class Form:
    dropped: int = 0
    """How many of the first steps aren't written."""
    thoughts: int = 0
    pauses: int = 0

    def lead(self, puzzle: Puzzle) -> str:
        return f"{puzzle.prompt}\n{OPENS}{PAUSE * self.pauses}"


def ids(tokenizer: Any, texts: Sequence[str]) -> Tensor:
    """The task's texts are equally long, so nothing needs padding or a mask."""
    return torch.tensor(tokenizer(list(texts))["input_ids"])


def read(
    model: Any, lead: Tensor, count: int, tail: Tensor
) -> tuple[list[Tensor], Tensor, DynamicCache]:
    """Thinks between `lead` and `tail`. Gives the thoughts, and the states along the tail."""
    embed, cache = model.get_input_embeddings(), DynamicCache(config=model.config)
    inputs, thoughts = embed(lead), []
    for _ in range(count):
        thoughts.append(states(model, inputs, cache)[:, -1])
        inputs = thoughts[-1][:, None]
    along = states(model, torch.cat([inputs, embed(tail)], dim=1), cache)
    return thoughts, along[:, -tail.shape[1] :], cache


def states(model: Any, inputs: Tensor, cache: DynamicCache) -> Tensor:
    found: Tensor = model.transformer(inputs_embeds=inputs, **{CACHE: cache}).last_hidden_state
    return found


@torch.no_grad()
def answers(
    model: Any, tokenizer: Any, form: Form, puzzles: Sequence[Puzzle], edit: Edit | None = None
) -> list[str]:
    """What follows the hashes, when it writes its likeliest tokens."""
    lead = ids(tokenizer, [form.lead(puzzle) for puzzle in puzzles])
    closes, embed = ids(tokenizer, [CLOSES] * len(puzzles)), model.get_input_embeddings()
    thoughts, last, cache = read(model, lead, form.thoughts, closes)
    if edit:
        cache.crop(-form.thoughts - 1)
        inputs = torch.cat([edit(torch.stack(thoughts, dim=1)), embed(closes)], dim=1)
        last = states(model, inputs, cache)[:, -1:]
    written = [model.lm_head(last).argmax(dim=-1)]
    for _ in tokenizer.encode(puzzles[0].reply(form.dropped))[1:]:
        last = states(model, embed(written[-1]), cache)
        written.append(model.lm_head(last).argmax(dim=-1))
    texts = tokenizer.batch_decode(torch.cat(written, dim=1))
    return [text.partition("### ")[2] for text in texts]
