"""nnsight: one traced `generate` that sums states as they pass, then a trace for each cut."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from nnsight import TransformersModel
from torch import Tensor
from transformers import AutoTokenizer

from benchmarks.speed import models
from benchmarks.speed.contenders.generate import fresh_answers, left_padded
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output


@contextmanager
def ready(setting: Setting, _: Job) -> Iterator[Callable[[Job], Output]]:
    model = models.load(setting)
    tokenizer = AutoTokenizer.from_pretrained(setting.model)
    traced = TransformersModel(model, task="text-generation", tokenizer=tokenizer)
    # Its pipeline puts in sampling settings and an end token of its own.
    model.generation_config = models.endless()
    yield partial(roll_out, traced, model.device)


@torch.inference_mode()
def roll_out(model: Any, device: torch.device, job: Job) -> Output:
    ids, mask = left_padded([prompt for prompt, _ in job.requests], device)
    length, layers = job.lengths[0], list(model.model.layers)
    sums = torch.zeros(len(ids), len(layers) + 1, model.config.hidden_size, device=device)
    settings = {"max_new_tokens": length, **models.sampling(job)}
    with model.generate(input_ids=ids, attention_mask=mask, **settings) as tracer:
        for _ in tracer.iter[1:length]:
            sums += torch.cat([*(layer.input for layer in layers), model.model.norm.output], dim=1)
        sequences = tracer.result.save()
    answers = fresh_answers(partial(_logits, model), job, sequences, mask)
    return Output.of(sequences[:, ids.shape[1] :].tolist(), sums.cpu().numpy(), answers)


def _logits(model: Any, **inputs: object) -> Tensor:
    with model.trace(**inputs):
        logits = model.lm_head.output.save()
    return logits  # noqa: RET504 (a trace runs its block elsewhere, and can't return)
