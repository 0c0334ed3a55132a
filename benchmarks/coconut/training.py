"""Fine-tunes GPT-2 a stage at a time, with LoRA. A stage that has been saved isn't run again."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.coconut import passes
from benchmarks.coconut.passes import CLOSES, TOKENS, Form
from benchmarks.coconut.task import Puzzle

log = logging.getLogger(__name__)

MODEL = "openai-community/gpt2"
BATCH, RANK = 8, 32
_RATE, _WARMUP, _COOLING = 5e-4, 5, 15
_LOGGED = 20


def prepare(base: Path) -> None:
    """Saves GPT-2 with Coconut's tokens, which start as "<<" as they do in Meta's code."""
    if base.exists():
        return
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(list(TOKENS))
    # The same function as GPT-2's own, in one kernel.
    model = AutoModelForCausalLM.from_pretrained(MODEL, activation_function="gelu_pytorch_tanh")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    embeddings = model.get_input_embeddings().weight.data
    embeddings[-len(TOKENS) :] = embeddings[tokenizer.convert_tokens_to_ids("<<")]
    _save(base, model, tokenizer)


def load(base: Path, adapter: Path | None) -> tuple[Any, Any]:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(base),
        AutoTokenizer.from_pretrained(base),
    )
    if adapter:
        return PeftModel.from_pretrained(model, adapter, is_trainable=True).eval(), tokenizer
    torch.manual_seed(0)
    layers = ["c_attn", "c_proj", "c_fc"]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=layers,
        fan_in_fan_out=True,
    )
    return get_peft_model(model, config).eval(), tokenizer


def stage(
    base: Path, parent: Path | None, saved: Path, form: Form, lessons: Iterator[Puzzle], steps: int
) -> None:
    """As in Coconut, the optimiser starts anew, and nothing but the written tokens has a loss."""
    if saved.exists():
        return
    model, tokenizer = load(base, parent)
    for weight in model.transformer.h.parameters():
        if weight.ndim == 2 and not weight.requires_grad:
            weight.data = weight.data.bfloat16()
    # GPT-2's logits lie near -100, where bfloat16 counts in halves. Centring changes no softmax.
    head = (model.lm_head.weight - model.lm_head.weight.mean(dim=0)).bfloat16()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
    recent, began = [], time.process_time()
    for step in range(1, steps + 1):
        batch = list(islice(lessons, BATCH))
        lead = passes.ids(tokenizer, [form.lead(puzzle) for puzzle in batch])
        replies = [CLOSES + puzzle.reply(form.dropped) + tokenizer.eos_token for puzzle in batch]
        tail = passes.ids(tokenizer, replies)
        with torch.autocast("cpu", torch.bfloat16):
            _, states, _ = passes.read(model, lead, form.thoughts, tail[:, :-1])
            logits = (states @ head.T).flatten(0, 1).float()
        losses = cross_entropy(logits, tail[:, 1:].flatten(), reduction="none").view(BATCH, -1)
        optimiser.zero_grad()
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.param_groups[0]["lr"] = _RATE * min(
            1, step / _WARMUP, (steps + 1 - step) / _COOLING
        )
        optimiser.step()
        recent.append(losses.detach().mean(dim=0))
        if step % _LOGGED == 0:
            by_token = " ".join(
                f"{loss:.2f}" for loss in torch.stack(recent[-_LOGGED:]).mean(dim=0)
            )
            log.info("%s, %d, %.0f s: %s", saved, step, time.process_time() - began, by_token)
    _save(saved, model, tokenizer)


def _save(folder: Path, model: Any, tokenizer: Any) -> None:
    """Whole or not at all."""
    partial = folder.with_name(f".{folder.name}")
    model.save_pretrained(partial)
    tokenizer.save_pretrained(partial)
    partial.rename(folder)
