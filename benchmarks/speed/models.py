"""Loads models alike for every contender, and makes up the randomly initialised ones."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig, LlamaConfig, logging

from benchmarks.speed.jobs import DTYPES, Job

SMALL = {
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SMALL_VOCABULARY = 4096
"""It gives the output layer a quarter of the weights, much as in a real small model."""
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}

logging.disable_progress_bar()


def load(source: str, device: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=DTYPES[device], device_map=device)
    model.generation_config = endless()
    torch.manual_seed(0)
    return model.eval()


def endless() -> GenerationConfig:
    """With no end token, and none of the checkpoint's own sampling settings."""
    return GenerationConfig(pad_token_id=0)


def sampling(job: Job) -> dict[str, Any]:
    return {"do_sample": False} if job.greedy else {"do_sample": True, "top_k": 0}


def small(folder: Path) -> str:
    from tests.support import tiny

    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([f" w{n}" for n in range(len(tokenizer), SMALL_VOCABULARY)])
    return made_up(folder / "small", SMALL, tokenizer, "cpu")


def made_up(folder: Path, sizes: dict[str, int], tokenizer: Any, device: str) -> str:
    ends = {"bos_token_id": None, "eos_token_id": None}
    config = LlamaConfig(**sizes, **ends, vocab_size=len(tokenizer), tie_word_embeddings=True)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=DTYPES[device]).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
