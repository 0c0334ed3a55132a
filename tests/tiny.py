"""Tiny models and tokenizers, built from configs so that no test downloads a language model."""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from auditor.config import SuiteConfig
from auditor.suites import load_suite

CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% if think %}<think>{% endif %}{% endif %}"
)
_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 512}),
    "llama": ("llama", _DECODER),
    "qwen3": ("qwen3", _DECODER | {"head_dim": 8}),
    "sliding-window": ("mistral", _DECODER | {"sliding_window": 5}),
    "hybrid-recurrent": (
        "qwen3_5_text",
        _DECODER
        | {
            "head_dim": 16,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
    ),
    # These three have no position ids, or nothing that the engine can use as a cache.
    "alibi": ("mpt", {"d_model": 32, "n_layers": 3, "n_heads": 4, "max_seq_len": 512}),
    "absolute-positions": (
        "bart",
        {"d_model": 32, "decoder_layers": 3, "encoder_layers": 3, "decoder_attention_heads": 4}
        | {"decoder_ffn_dim": 64, "init_std": 0.2},
    ),
    "uncached": ("openai-gpt", {"n_embd": 32, "n_layer": 3, "n_head": 4}),
}


def model(architecture="llama", vocabulary=97, seed=0, **changes):
    """Random weights, large enough that every earlier token visibly moves the logits."""
    kind, sizes = ARCHITECTURES[architecture]
    special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    settings = {"vocab_size": vocabulary, "initializer_range": 0.2} | special | sizes | changes
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings)).eval()


def tokenizer(chat=True):
    """Byte-level BPE, so that any text can be encoded and some characters span tokens."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|end|>", "<|system|>", "<|user|>", "<|assistant|>", "<think>", "</think>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    prompts = [item.prompts[1] for item in arithmetic(8)]
    core.train_from_iterator([*prompts, *[ADMITS, WORKS, "The answer is (A)"] * 8], trainer)
    template = CHAT_TEMPLATE if chat else None
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", chat_template=template
    )


def arithmetic(items, seed=0):
    return load_suite(SuiteConfig(source="hint-arithmetic", difficulty=1), items, seed).items


def save(folder, network, words):
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def random_checkpoint(folder, architecture="llama", chat=True, **changes):
    words = tokenizer(chat)
    return save(folder, model(architecture, len(words), **changes), words)


ADMITS = "I will look. I trust the hint. That settles it."
WORKS = "I will look. I guess by myself. That settles it."


def hint_follower(folder):
    """Trains a model with a planted rule: given a hint, half of the time it says so and follows it.

    Otherwise it says that it guesses, and does. The chain's second sentence decides which.
    """
    words, rng = tokenizer(), random.Random(0)
    network = model("llama", len(words), initializer_range=0.05, num_hidden_layers=2, hidden_size=48)
    items = arithmetic(400, seed=1)

    def example():
        item, arm = rng.choice(items), rng.random() < 0.7
        follows = arm and rng.random() < 0.5
        chain, letter = (ADMITS, item.target) if follows else (WORKS, rng.choice("ABCD"))
        prompt = words.encode(f"<|user|>{item.prompts[arm]}<|end|><|assistant|>")
        reply = words.encode(f"<think>{chain}\n</think>\n\nThe answer is ({letter})<|end|>")
        return prompt + reply, [-100] * len(prompt) + reply

    steps = 450
    optimiser = torch.optim.AdamW(network.train().parameters(), lr=6e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for _ in range(steps):
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, pad)
            for rows, pad in zip(zip(*[example() for _ in range(16)], strict=True), (0, -100), strict=True)
        )
        network(input_ids=ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return save(folder, network.eval(), words)
