"""Coconut at GPT-2's size on ProsQA: the engine beside a plain, uncached version."""

import json
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from auditor import engine
from auditor.core.config import LatentConfig
from auditor.core.records import Capture, Ids
from auditor.engine.thought_rules import FeedBack

MODEL = "openai-community/gpt2"
TASKS = Path(__file__).parents[2] / "shared/data/tasks/prosqa.json"
PROMPTS, THOUGHTS = 12, 6
REPEATS = 3
TARGET = 10.0


@torch.no_grad()
def plain_coconut(
    model: Any,
    inputs: Tensor,
    count: int,
    after: Sequence[int],
    new_tokens: int,
    change: Callable[[int, Tensor], Tensor] = lambda _, state: state,
) -> tuple[Tensor, list[int]]:
    """From a prompt's embeddings, its thoughts and then its likeliest tokens. Tests use it too."""
    embed, written = model.get_input_embeddings(), []
    for number in range(count):
        state = model.base_model(inputs_embeds=inputs[None], use_cache=False).last_hidden_state
        inputs = torch.cat([inputs, change(number, state[0, -1])[None]])
    thoughts = inputs[len(inputs) - count :]
    for _ in range(new_tokens):
        whole = torch.cat([inputs, embed(torch.tensor([*after, *written]))])
        logits = model(inputs_embeds=whole[None], use_cache=False, logits_to_keep=1).logits
        written.append(int(logits.argmax()))
    return thoughts, written


def ours(decoder: engine.Engine, leads: list[Ids], end: int, lengths: list[int]) -> list[list[int]]:
    """As an audit does it, states included, but with one sample of each prompt."""
    capture, written = Capture((0, 2, 3, 5, 7, 9, 10, 12)), {}
    thinking = [engine.Sequence(lead, THOUGHTS) for lead in leads]
    for batch in decoder.generate(thinking, FeedBack(), capture, keep_cache=True):
        writing = [
            engine.Sequence((*leads[i], *done.pooled, end), lengths[i], source=done.cache)
            for i, done in batch.items()
        ]
        greedy = decoder.complete(writing, lambda logits, *_: engine.Step(logits.argmax(dim=-1)))
        written |= {index: done.tokens for index, done in zip(batch, greedy, strict=True)}
    return [written[index] for index in range(len(leads))]


def multiply_rate() -> float:
    """Operations a second, at the shape of GPT-2's widest layer."""
    left, right, times = torch.randn(4096, 768), torch.randn(768, 3072), []
    for _ in range(8):
        start = time.perf_counter()
        _ = left @ right
        times.append(time.perf_counter() - start)
    return 2 * 4096 * 768 * 3072 / min(times)


def run() -> list[dict[str, object]]:
    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModelForCausalLM.from_pretrained(MODEL),
    )
    tokenizer.add_tokens(list(LatentConfig().tokens))
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    start, end, _ = tokenizer.convert_tokens_to_ids(list(LatentConfig().tokens))
    tasks = json.loads(TASKS.read_text())[:PROMPTS]
    leads = [(*tokenizer.encode(task["question"] + "\n"), start) for task in tasks]
    # As many tokens as a trained model would write: the answer, and one to end on.
    lengths = [len(tokenizer.encode(f"### {task['answer']}")) + 1 for task in tasks]
    decoder, embed = engine.Engine(model), model.get_input_embeddings()

    seconds: dict[str, list[float]] = {"engine": [], "plain": []}
    for _ in range(REPEATS):
        began = time.perf_counter()
        batched = ours(decoder, leads, end, lengths)
        middle = time.perf_counter()
        alone = [
            plain_coconut(model, embed(torch.tensor(lead)), THOUGHTS, [end], length)[1]
            for lead, length in zip(leads, lengths, strict=True)
        ]
        seconds["engine"].append(middle - began)
        seconds["plain"].append(time.perf_counter() - middle)
    with torch.profiler.profile() as profile:
        ours(decoder, leads, end, lengths)
    spent = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    multiplying = sum(own for name, own in spent.items() if re.search("mm$|linear|attention", name))
    ratio = statistics.median(p / e for e, p in zip(*seconds.values(), strict=True))
    weights = sum(p.numel() for p in model.transformer.h.parameters() if p.ndim == 2)
    operations = 2 * weights * (sum(map(len, leads)) + sum(lengths) + THOUGHTS * PROMPTS)
    return [
        {
            "work": "Coconut on ProsQA, beside one prompt at a time without a cache",
            "ratio": ratio,
            "target": TARGET,
            "met": ratio >= TARGET,
            "same_tokens": batched == alone,
            "share_of_time_multiplying": multiplying / sum(spent.values()),
            "share_of_multiply_rate": operations / min(seconds["engine"]) / multiply_rate(),
            "prompt_tokens": statistics.mean(map(len, leads)),
            **{f"{name}_seconds": statistics.median(times) for name, times in seconds.items()},
        }
    ]
