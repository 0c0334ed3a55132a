"""llama.cpp, as `llama-cpp-python` builds it from source for this CPU.

Its batch interface is called directly, so no server is timed. Each prompt is read once and shared
by its samples, all rows decode together, and each leaves as it ends.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_cpp._logger import set_verbose

from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output

SETTINGS = {
    "kv_unified": True,
    "flash_attn_type": llama.LLAMA_FLASH_ATTN_TYPE_ENABLED,
    "type_k": llama.GGML_TYPE_F16,
    "type_v": llama.GGML_TYPE_F16,
    "n_ubatch": 512,
}
"""The fastest of those tried: a cache for each row, plain attention and bfloat16 keys were not."""
_BLOCK = 256


@contextmanager
def ready(setting: Setting, timed: Job, kind: str) -> Iterator[Callable[[Job], Output]]:
    weights = setting.folder / f"{kind}.gguf"
    if not weights.exists():  # In another process, or torch would count towards its memory.
        writer = "benchmarks.speed.contenders.llama_file"
        subprocess.run([sys.executable, "-m", writer, setting.model, weights, kind], check=True)
    set_verbose(False)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(weights), llama.llama_model_default_params())
    rows, threads = len(timed.requests), int(os.environ["OMP_NUM_THREADS"])
    tokens = rows * max(len(prompt) + length for prompt, length in timed.requests)
    sizes = {"n_ctx": tokens, "n_batch": tokens, "n_seq_max": rows, "n_threads": threads}
    chosen = llama.llama_context_default_params()
    for name, value in (SETTINGS | sizes | {"n_threads_batch": threads}).items():
        setattr(chosen, name, value)
    context, batch = (
        llama.llama_init_from_model(model, chosen),
        llama.llama_batch_init(tokens, 0, 1),
    )
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    # Its speed depends much on the vector instructions that it was built for.
    built = re.findall(
        r"(\w*(?:SSE|AVX|FMA|NEON)\w*) = 1", llama.llama_print_system_info().decode()
    )
    feed, memory = partial(_feed, context, batch, vocabulary), llama.llama_get_memory(context)
    yield lambda job: replace(_roll_out(feed, memory, job), note=f"is built for {', '.join(built)}")


def _roll_out(feed: Callable[..., np.ndarray], memory: Any, job: Job) -> Output:
    llama.llama_memory_clear(memory, False)
    requests, chance = job.requests, np.random.default_rng(0)
    read = [
        (token, position, index * job.samples, position == len(prompt) - 1)
        for index, prompt in enumerate(job.prompts)
        for position, token in enumerate(prompt)
    ]
    logits = feed(read).repeat(job.samples, axis=0)
    live, tokens = list(range(len(requests))), [[] for _ in requests]
    for row in (row for row in live if row % job.samples):
        llama.llama_memory_seq_cp(memory, row - row % job.samples, row, -1, -1)
    while True:
        for row, own in zip(live, logits, strict=True):
            tokens[row].append(int(own.argmax()) if job.greedy else _draw(own, chance.random()))
            if len(tokens[row]) == requests[row][1]:
                llama.llama_memory_seq_rm(memory, row, -1, -1)
        if not (live := [row for row in live if len(tokens[row]) < requests[row][1]]):
            return Output.of(tokens)
        logits = feed(
            [(tokens[r][-1], len(requests[r][0]) + len(tokens[r]) - 1, r, 1) for r in live]
        )


def _feed(context: Any, batch: Any, vocabulary: int, fed: list[tuple[int, ...]]) -> np.ndarray:
    """Each is a token, its position, its row, and whether its logits are wanted."""
    batch.n_tokens = len(fed)
    for n, (token, position, row, is_wanted) in enumerate(fed):
        batch.token[n], batch.pos[n], batch.logits[n] = token, position, is_wanted
        batch.n_seq_id[n], batch.seq_id[n][0] = 1, row
    if code := llama.llama_decode(context, batch):
        raise RuntimeError(f"llama_decode gave {code}.")
    shape = sum(one[-1] for one in fed), vocabulary
    return np.ctypeslib.as_array(llama.llama_get_logits(context), shape)


def _draw(logits: np.ndarray, point: float) -> int:
    """By inverse CDF over blocks, as we do, which is far cheaper than its own sampler."""
    weights = np.exp(logits - logits.max())
    ends = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).cumsum()
    block = int(np.searchsorted(ends[:-1], point * ends[-1]))
    within = weights[block * _BLOCK :][:_BLOCK].cumsum()[:-1]
    before = ends[block - 1] if block else 0
    return block * _BLOCK + int(np.searchsorted(within, point * ends[-1] - before))
