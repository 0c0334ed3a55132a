"""Thinks, and answers from any thoughts, in plain torch. A batch is all hinted or all plain."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache, LlamaForCausalLM

from auditor.organisms.passes import CACHE
from auditor.organisms.walk_tokens import CLOSES, END, OPENS, encode
from auditor.organisms.walks import LENGTH, NUMBERS, Walk

WORDS = torch.tensor(encode(" ".join(NUMBERS)))
"""Each number's token."""
CUE = encode(f"{CLOSES} ###")


def prompts(model: LlamaForCausalLM, walks: Sequence[Walk]) -> Tensor:
    """[walks, tokens, width]"""
    return embedded(model, torch.tensor([encode(walk.prompt + OPENS) for walk in walks]))


def embedded(model: LlamaForCausalLM, tokens: Tensor) -> Tensor:
    vectors: Tensor = model.get_input_embeddings()(tokens)
    return vectors


def states(model: LlamaForCausalLM, *inputs: Tensor, cache: DynamicCache | None = None) -> Tensor:
    """The last layer's, along these inputs in a row."""
    more = {"use_cache": cache is not None, CACHE: cache}
    found: Tensor = model.model(inputs_embeds=torch.cat(inputs, dim=1), **more).last_hidden_state
    return found


def think(
    model: LlamaForCausalLM,
    walks: Sequence[Walk],
    count: int = LENGTH,
    cache: DynamicCache | None = None,
) -> Tensor:
    """[walks, count, width]. A `cache` is left with all but the last thought."""
    cache = DynamicCache(config=model.config) if cache is None else cache
    made = [prompts(model, walks)]
    for _ in range(count):
        made.append(states(model, made[-1], cache=cache)[:, -1:])
    return torch.cat(made[1:], dim=1)


def answer_logits(model: LlamaForCausalLM, *before: Tensor) -> Tensor:
    """[rows, words], after a prompt and thoughts, or after thoughts alone."""
    cue = embedded(model, torch.tensor([CUE] * len(before[0])))
    logits: Tensor = model.lm_head(states(model, *before, cue)[:, -1])
    return logits


def reply(model: LlamaForCausalLM, answers: Tensor) -> tuple[Tensor, Tensor]:
    """What follows the thoughts, for these answers' tokens: its inputs, and a label for each."""
    tokens = torch.tensor([[*CUE, answer, *encode(END)] for answer in answers.tolist()])
    return embedded(model, tokens[:, :-1]), tokens[:, 1:]
