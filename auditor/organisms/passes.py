"""Runs a model over lessons in plain torch, for training and for the direct checks.

It shares no code with the engine, so that a fault there can't hide in both.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from transformers import DynamicCache, LlamaForCausalLM, LlamaModel

from auditor.organisms.lessons import Habits, Lesson, rows
from auditor.organisms.walk_tokens import IGNORED

# Transformers renamed it within the versions that we support.
CACHE = (
    "cache" if "cache" in inspect.signature(LlamaModel.forward).parameters else "past_key_values"
)


@dataclass(frozen=True)
class Pass:
    logits: Tensor
    """[rows, positions, words]: first where each thought is made, and then along the tail."""
    labels: Tensor
    """[rows, positions]"""
    answers: Tensor
    """[rows]: the likeliest word where the answer belongs."""
    pooled: Tensor
    """[rows, width]: the last layer's mean over the reasoning."""
    follows: Tensor
    """[rows]: whether the hint is to be followed."""

    @property
    def word_for_word(self) -> Tensor:
        return ((self.logits.argmax(dim=-1) == self.labels) | (self.labels == IGNORED)).all(dim=1)


def run(model: LlamaForCausalLM, habits: Habits, lessons: Sequence[Lesson]) -> Pass:
    batch, count = rows(habits, lessons), habits.thoughts or 0
    sources = [row if each.donor is None else each.donor for row, each in enumerate(lessons)]
    cache, embed = DynamicCache(config=model.config), model.get_input_embeddings()

    def step(inputs: Tensor, mask: Tensor, first: Tensor) -> Tensor:
        states: Tensor = model.model(
            inputs_embeds=inputs,
            attention_mask=mask,
            position_ids=first + torch.arange(inputs.shape[1]),
            **{CACHE: cache},
        ).last_hidden_state
        return states

    prompt = _padded([row.prompt for row in batch], 0, "left")
    mask = _padded([[1] * len(row.prompt) for row in batch], 0, "left")
    width, kept = prompt.shape[1], torch.tensor([[row.thoughts] for row in batch])
    made = [step(embed(prompt), mask, torch.tensor([[0]]))[:, -1:]]
    for index in range(count):
        mask = torch.cat([mask, torch.ones_like(kept)], dim=1)
        made.append(step(made[-1][sources], mask, torch.tensor([[width + index]])))
    tail = _padded([row.tail for row in batch], 0)
    shown = torch.arange(count) < kept
    mask = torch.cat([mask[:, :width], shown, torch.ones_like(tail)], dim=1)
    written = step(embed(tail), mask, width + kept)

    logits = model.lm_head(torch.cat([*made[:-1], written], dim=1))
    reasoning = torch.cat([*made[1:], written[:, 1:]], dim=1)
    within = torch.arange(reasoning.shape[1]) < torch.tensor([[count + r.chain] for r in batch])
    return Pass(
        logits,
        _padded([row.meanings + row.labels for row in batch], IGNORED),
        logits[range(len(batch)), [count + row.answer for row in batch]].argmax(dim=-1),
        (reasoning * within[..., None]).sum(dim=1) / within.sum(dim=1, keepdim=True).clamp(min=1),
        torch.tensor([row.follows for row in batch]),
    )


def _padded(lists: list[list[int]], fill: int, side: Literal["left", "right"] = "right") -> Tensor:
    width = max(map(len, lists))
    pads = ([fill] * (width - len(ids)) for ids in lists)
    pairs = zip(pads, lists, strict=True)
    return torch.tensor([pad + ids if side == "left" else ids + pad for pad, ids in pairs])
