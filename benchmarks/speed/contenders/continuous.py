"""transformers' continuous batching.

`generate_batch` takes one length for all requests, so this uses the manager that it wraps.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.speed import models
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output

_PAGE = 16
"""Only whole pages are shared, and the default is longer than these prompts."""
_BATCH_TOKENS = 256
"""On a CPU, every token of a batch is scored against the keys of every request in it."""


@contextmanager
def ready(setting: Setting, _: Job) -> Iterator[Callable[[Job], Output]]:
    yield partial(roll_out, models.load(setting))


def roll_out(model: Any, job: Job) -> Output:
    # With several return sequences it prefills a prompt once, and forks it.
    samples = 1 if job.greedy else job.samples
    asked = job.requests[::samples]
    generation = GenerationConfig(
        eos_token_id=-1, num_return_sequences=samples, **models.sampling(job)
    )
    pages = sum((len(prompt) + length) // _PAGE + 2 for prompt, length in job.requests)
    batching = ContinuousBatchingConfig(
        page_size=_PAGE, num_blocks=2 * pages, max_batch_tokens=_BATCH_TOKENS, seed=0
    )
    with model.continuous_batching_context_manager(
        generation, continuous_batching_config=batching
    ) as manager:
        for index, (prompt, length) in enumerate(asked):
            manager.add_request(list(prompt), f"{index:06}", max_new_tokens=length)
        results = {}
        while len(results) < len(job.requests):
            if result := manager.get_result(timeout=1):
                results[result.request_id] = result.generated_tokens
            elif not manager.is_running():
                raise RuntimeError("Continuous batching stopped early.")
    return Output.of([results[name] for name in sorted(results)])
