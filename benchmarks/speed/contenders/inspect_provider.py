"""Inspect AI's `hf` provider, called directly, so that no task, solver or log is timed.

It is spared two things. It gives states only as Python lists of every position's, so it is asked
for none. And it can't restrict a token to the options, so an answer is any one token.

It polls for results once a second. Its tokens are counted, and not compared with ours.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from inspect_ai.model import GenerateConfig, Model, get_model

from benchmarks.speed import models
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output


@contextmanager
def ready(setting: Setting, timed: Job) -> Iterator[Callable[[Job], Output]]:
    models.require_precision(setting)
    # It waits two seconds for any batch that isn't full.
    config = GenerateConfig(max_connections=len(timed.requests), top_k=0, seed=0)
    model = get_model(
        "hf/local",
        config=config,
        model_path=setting.model,
        device=setting.device,
        dtype=setting.dtype,
        generation_config=models.endless(),
        chat_template="{{ messages[0].content }}",
    )
    with asyncio.Runner() as runner:
        yield lambda job: runner.run(_roll_out(model, job))


async def _roll_out(model: Model, job: Job) -> Output:
    tokenizer = model.api.tokenizer

    async def ask(texts: list[str], tokens: int) -> list[Any]:
        config = GenerateConfig(max_tokens=tokens)
        return await asyncio.gather(*(model.generate(text, config=config) for text in texts))

    prompts = tokenizer.batch_decode([list(prompt) for prompt, _ in job.requests])
    outputs = await ask(prompts, job.lengths[0])
    chains = [tokenizer.encode(o.completion, add_special_tokens=False) for o in outputs]
    cut_short = [
        prompt + tokenizer.decode([*chain[:cut], *job.cue])
        for cut in job.cuts
        for prompt, chain in zip(prompts, chains, strict=True)
    ]
    await ask(cut_short, 1)
    lengths = [output.usage.output_tokens for output in outputs]
    return Output(lengths, note="is timed without states")
