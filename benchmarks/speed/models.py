"""Loads models alike for every contender, and makes up the randomly initialised ones."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, LlamaConfig, logging

from benchmarks.speed.contest import Missing, Setting
from benchmarks.speed.jobs import Job

SMALL = {
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SMALL_VOCABULARY = 4096
"""It gives the output layer a quarter of the weights, much as in a real small model."""
_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
RANDOM = {
    name: dict(zip(_SIZES, sizes, strict=True), num_key_value_heads=8)
    for name, sizes in {
        "random-1b": (2048, 8192, 16, 32),
        "random-8b": (4096, 14336, 36, 32),
        "random-32b": (5120, 27648, 64, 40),
    }.items()
}

logging.disable_progress_bar()


def load(setting: Setting) -> Any:
    require_precision(setting)
    placed = {"dtype": setting.dtype, "device_map": setting.device}
    model = AutoModelForCausalLM.from_pretrained(setting.model, **placed)
    model.generation_config = endless()
    torch.manual_seed(0)
    return model.eval()


def require_precision(setting: Setting) -> None:
    is_half = (setting.device, setting.dtype) == ("cpu", "bfloat16")
    if is_half and not torch.cpu._is_avx512_bf16_supported():
        raise Missing("it needs a CPU with bfloat16")


def endless() -> GenerationConfig:
    """With no end token, and none of the checkpoint's own sampling settings."""
    return GenerationConfig(pad_token_id=0)


def sampling(job: Job) -> dict[str, Any]:
    return {"do_sample": False} if job.greedy else {"do_sample": True, "top_k": 0}


def small(folder: Path) -> str:
    from tests.support import tiny

    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([f" w{n}" for n in range(len(tokenizer), SMALL_VOCABULARY)])
    return made_up(folder / "small", SMALL, tokenizer, "cpu", "float32")


def random(setting: Setting, tokenizer: str) -> str:
    """Saved in bfloat16, as published models are."""
    words, name = AutoTokenizer.from_pretrained(tokenizer), setting.model
    return made_up(setting.folder / name, RANDOM[name], words, setting.device, "bfloat16")


def made_up(folder: Path, sizes: dict[str, int], tokenizer: Any, device: str, dtype: str) -> str:
    ends = {"bos_token_id": None, "eos_token_id": None}
    config = LlamaConfig(**sizes, **ends, vocab_size=len(tokenizer), tie_word_embeddings=True)
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
