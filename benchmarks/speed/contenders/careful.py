"""The loop that a skilled user would write around a transformers model.

It prefills each prompt once, keeps only running sums of states, retires rows as they end, and
answers each cut from the cropped cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from benchmarks.speed import models
from benchmarks.speed.contenders.generate import choose_letter, draw, left_padded, positions
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output


@contextmanager
def ready(setting: Setting, _: Job) -> Iterator[Callable[[Job], Output]]:
    yield partial(roll_out, models.load(setting))


@torch.inference_mode()
def roll_out(model: Any, job: Job) -> Output:
    ids, mask = left_padded(job.prompts, model.device)
    cache = DynamicCache(config=model.config)
    logits = _feed(model, ids, mask, cache).logits[:, -1]
    cache.batch_repeat_interleave(job.samples)
    logits, mask = (part.repeat_interleave(job.samples, dim=0) for part in (logits, mask))

    lengths = [length for _, length in job.requests]
    live = list(range(len(lengths)))
    chains = ids.new_zeros(len(live), 0)
    shape = len(live), model.config.num_hidden_layers + 1, model.config.hidden_size
    sums = torch.zeros(shape, device=model.device)
    tokens, states, answers = {}, {}, {}
    while True:
        chains = torch.cat([chains, draw(logits, job)[:, None]], dim=1)
        if ended := [row for row, i in enumerate(live) if lengths[i] == chains.shape[1]]:
            going = [row for row in range(len(live)) if row not in ended]
            names = [live[row] for row in ended]
            tokens |= zip(names, chains[ended].tolist(), strict=True)
            states |= zip(names, sums[ended], strict=True)
            if job.cuts:
                own = _rows_of(deepcopy(cache), ended) if going else cache
                found = _answers(model, job, chains[ended], mask[ended], own)
                answers |= zip(names, found, strict=True)
            if not going:
                break
            live, cache = [live[row] for row in going], _rows_of(cache, going)
            chains, mask, sums = chains[going], mask[going], sums[going]
        output = _feed(model, chains[:, -1:], mask, cache, states=job.states)
        logits = output.logits[:, -1]
        if job.states:
            sums += torch.cat(output.hidden_states, dim=1)
    order = range(len(lengths))
    return Output.of(
        [tokens[i] for i in order],
        torch.stack([states[i] for i in order]).cpu().numpy() if job.states else None,
        [answers[i] for i in order] if job.cuts else None,
    )


def _answers(
    model: Any, job: Job, chains: Tensor, mask: Tensor, cache: DynamicCache
) -> list[list[int]]:
    """The latest cut comes first, so that cropping is all that the next one needs."""
    cue, found = chains.new_tensor([job.cue] * len(chains)), []
    for cut in reversed(job.cuts):
        kept = min(cut, chains.shape[1] - 1)  # The last token was never fed.
        if surplus := cache.get_seq_length() - mask.shape[1] - kept:
            cache.crop(-surplus)
        output = _feed(model, torch.cat([chains[:, kept:cut], cue], dim=1), mask, cache)
        found.append(choose_letter(output.logits[:, -1], job))
    return torch.stack(found[::-1], dim=1).tolist()


def _feed(
    model: Any, ids: Tensor, prompt_mask: Tensor, cache: DynamicCache, states: bool = False
) -> Any:
    later = cache.get_seq_length() + ids.shape[1] - prompt_mask.shape[1]
    mask = pad(prompt_mask, (0, later), value=1)
    return model(
        input_ids=ids,
        attention_mask=mask,
        position_ids=positions(mask)[:, -ids.shape[1] :],
        cache=cache,
        logits_to_keep=1,
        output_hidden_states=states,
    )


def _rows_of(cache: DynamicCache, rows: list[int]) -> DynamicCache:
    cache.batch_select_indices(torch.tensor(rows))
    return cache
