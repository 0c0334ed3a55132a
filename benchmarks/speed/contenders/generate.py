"""transformers' `generate`, then a fresh forward pass for each cut."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.speed import models
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Ids, Job, Output

_MIXED_BATCH = 8
"""Rows of mixed sizes go in sorted batches, since a batch pays for its longest."""


@contextmanager
def ready(setting: Setting, _: Job) -> Iterator[Callable[[Job], Output]]:
    yield partial(roll_out, models.load(setting))


@torch.inference_mode()
def roll_out(model: Any, job: Job) -> Output:
    if len(set(job.lengths)) > 1:
        return _in_sorted_batches(model, job)
    ids, mask = left_padded([prompt for prompt, _ in job.requests], model.device)
    output = model.generate(
        input_ids=ids,
        attention_mask=mask,
        max_new_tokens=job.lengths[0],
        output_hidden_states=job.states,
        return_dict_in_generate=True,
        **models.sampling(job),
    )
    states = None
    if job.states:
        steps = (torch.stack(step, dim=1)[:, :, -1].float() for step in output.hidden_states[1:])
        states = sum(steps).cpu().numpy()
    answers = fresh_answers(lambda **inputs: model(**inputs).logits, job, output.sequences, mask)
    return Output.of(output.sequences[:, ids.shape[1] :].tolist(), states, answers)


def _in_sorted_batches(model: Any, job: Job) -> Output:
    requests, tokens = job.requests, {}
    order = sorted(range(len(requests)), key=lambda i: len(requests[i][0]))
    for start in range(0, len(order), _MIXED_BATCH):
        part = order[start : start + _MIXED_BATCH]
        ids, mask = left_padded([requests[i][0] for i in part], model.device)
        most = max(requests[i][1] for i in part)
        rows = model.generate(ids, attention_mask=mask, max_new_tokens=most, **models.sampling(job))
        for i, row in zip(part, rows[:, ids.shape[1] :].tolist(), strict=True):
            tokens[i] = row[: requests[i][1]]
    return Output.of([tokens[i] for i in range(len(requests))])


def fresh_answers(
    logits_of: Callable[..., Tensor], job: Job, sequences: Tensor, prompt_mask: Tensor
) -> list[list[int]] | None:
    rows, width = prompt_mask.shape
    answers = []
    for cut in job.cuts:
        cue = sequences.new_tensor([job.cue] * rows)
        mask = pad(prompt_mask, (0, cut + len(job.cue)), value=1)
        logits = logits_of(
            input_ids=torch.cat([sequences[:, : width + cut], cue], dim=1),
            attention_mask=mask,
            position_ids=positions(mask),
            use_cache=False,
            logits_to_keep=1,
        )
        answers.append(choose_letter(logits[:, -1], job))
    return torch.stack(answers, dim=1).tolist() if answers else None


def choose_letter(logits: Tensor, job: Job) -> Tensor:
    letters = torch.tensor(job.letters, device=logits.device)
    return letters[draw(logits[:, letters], job)]


def draw(logits: Tensor, job: Job) -> Tensor:
    """By inverse CDF, which on a CPU is far cheaper than `torch.multinomial`."""
    if job.greedy:
        return logits.argmax(dim=-1)
    cumulative = logits.float().softmax(dim=-1).cumsum(dim=-1)
    total = cumulative[:, -1:]
    return torch.searchsorted(cumulative, torch.rand_like(total) * total)[:, 0]


def left_padded(prompts: Sequence[Ids], device: torch.device) -> tuple[Tensor, Tensor]:
    width = max(map(len, prompts))
    ids = torch.tensor([(-1,) * (width - len(p)) + p for p in prompts], device=device)
    return ids.clamp(min=0), (ids >= 0).long()


def positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(dim=1) - 1).clamp(min=0)
