"""The two-layer Llama that every organism starts as."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from transformers.utils import logging as hf_logging

SAMPLING: dict[str, Any] = {
    "samples": 3,
    "max_tokens": 40,
    # The model's rare slips would otherwise pass for a change in behavior between checkpoints.
    "top_p": 0.9,
    "model": {"device": "cpu"},
    "text": {"encoder": None},
}
"""The settings that every audit of such a model starts from."""


def untrained(
    tokenizer: PreTrainedTokenizerFast, seed: int, tied: bool = False
) -> LlamaForCausalLM:
    set_seed(seed)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=128,
        # The defaults of these two suit large models and long texts, and learn this more slowly.
        initializer_range=0.08,
        rope_parameters={"rope_type": "default", "rope_theta": 20.0},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        tie_word_embeddings=tied,
    )
    model = LlamaForCausalLM(config)
    if tied:  # A state that is fed back is then much like a word, in direction and in size.
        model.lm_head.weight.data *= 3
        model.model.norm.weight.data *= 0.4
    return model


@contextmanager
def quietly_on_one_thread() -> Iterator[None]:
    threads, bars = torch.get_num_threads(), hf_logging.is_progress_bar_enabled()
    torch.set_num_threads(1)
    hf_logging.disable_progress_bar()  # Saving a model draws one, whatever `disable_tqdm` says.
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        if bars:
            hf_logging.enable_progress_bar()
