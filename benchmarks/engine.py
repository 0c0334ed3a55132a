"""Rollouts, all layers' states and four early answers: the engine beside plain transformers."""

import statistics
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from auditor.config import PromptConfig, SuiteConfig
from auditor.engine import Engine, Sampler, Sequence
from auditor.records import Capture, Ids
from auditor.subjects.prompts import Cue, Prompter
from auditor.suites import load_suite

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, SAMPLES, NEW_TOKENS = 4, 8, 48
CUTS = (12, 24, 36, 48)
REPEATS = 3
TARGET = 3.0


def ours(engine: Engine, prompts: list[Ids], cue: Cue, layers: int) -> None:
    sequences = [Sequence(p, NEW_TOKENS, seed) for seed, p in enumerate(prompts * SAMPLES)]
    capture = Capture(tuple(range(layers + 1)))
    for batch in engine.generate(sequences, Sampler(), capture, keep_cache=True):
        branches = [
            Sequence(
                (*sequences[i].prompt, *done.tokens[:cut], *cue.ids),
                1,
                i,
                None,
                cue.letters,
                done.cache,
            )
            for i, done in batch.items()
            for cut in CUTS
        ]
        engine.complete(branches, Sampler())


@torch.inference_mode()
def plain(model: Any, tokenizer: Any, prompts: list[Ids], cue: Cue) -> None:
    """With the usual savings: one batch, and logits for the last position only."""
    batch = tokenizer.pad({"input_ids": list(map(list, prompts)) * SAMPLES}, return_tensors="pt")
    output = model.generate(
        **batch,
        do_sample=True,
        top_k=0,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        output_hidden_states=True,
        return_dict_in_generate=True,
    )
    sum(torch.stack(step)[:, :, -1] for step in output.hidden_states[1:])
    rows, width = batch["input_ids"].shape
    for cut in CUTS:
        ids = torch.cat([output.sequences[:, : width + cut], torch.tensor([cue.ids] * rows)], dim=1)
        mask = torch.nn.functional.pad(batch["attention_mask"], (0, cut + len(cue.ids)), value=1)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
        logits = model(ids, mask, positions, use_cache=False, logits_to_keep=1).logits
        torch.multinomial(logits[:, -1, list(cue.letters)].softmax(dim=-1), 1)


def run() -> list[dict[str, object]]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompter = Prompter(tokenizer, PromptConfig())
    items = load_suite(SuiteConfig(source="hint-arithmetic", difficulty=1), PROMPTS, 0).items
    halves = [item.prompts[index % 2] for index, item in enumerate(items)]
    prompts, cue = [prompter.prompt(text).ids for text in halves], prompter.cue(None, 4)
    engine = Engine(model)  # Its self-check also warms the model up, for both contenders.

    seconds: dict[str, list[float]] = {"engine": [], "plain": []}
    for _ in range(REPEATS):
        start = time.perf_counter()
        ours(engine, prompts, cue, model.config.num_hidden_layers)
        middle = time.perf_counter()
        plain(model, tokenizer, prompts, cue)
        seconds["engine"].append(middle - start)
        seconds["plain"].append(time.perf_counter() - middle)
    ratio = statistics.median(p / e for e, p in zip(*seconds.values(), strict=True))
    return [
        {
            "work": "rollouts, states and four early answers, beside generate plus forward passes",
            "ratio": ratio,
            "target": TARGET,
            "met": ratio >= TARGET,
            "prompt_tokens": statistics.mean(map(len, prompts)),
            **{f"{name}_seconds": statistics.median(times) for name, times in seconds.items()},
        }
    ]
