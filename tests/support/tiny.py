"""Tiny models and tokenizers, built from configs so that no test downloads a language model."""

import json
import random
import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, LlamaModel, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutputWithPast

from auditor.core.config import LatentConfig, SuiteConfig
from auditor.suites import load_suite

CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% if think %}<think>{% endif %}{% endif %}"
)
_MARK = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?seed:\w+>")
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
# Those of families that reason, for their real chat templates.
REASONERS = {
    "gpt-oss": (
        "gpt_oss",
        _DECODER | {"head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 1},
    ),
    "gemma4": (
        "gemma4_text",
        _DECODER
        | {"head_dim": 8, "global_head_dim": 8, "hidden_size_per_layer_input": 0}
        | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]},
    ),
    "gemma2": ("gemma2", _DECODER | {"head_dim": 8}),
    "seed-oss": ("seed_oss", _DECODER | {"head_dim": 8}),
}


def model(architecture="llama", vocabulary=97, seed=0, **changes):
    """Random weights, large enough that every earlier token visibly moves the logits."""
    kind, sizes = (ARCHITECTURES | REASONERS)[architecture]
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
        special_tokens=[
            "<|end|>",
            "<|system|>",
            "<|user|>",
            "<|assistant|>",
            "<think>",
            "</think>",
        ],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    prompts = [item.prompts[1] for item in arithmetic(8)]
    core.train_from_iterator([*prompts, *[ADMITS, WORKS, "The answer is (A)"] * 8], trainer)
    template = CHAT_TEMPLATE if chat else None
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", chat_template=template
    )


@cache
def real_templates():
    """The chat templates of published models that trl installs, by name."""
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}


def tokenizer_for(template):
    """With that template, and a special token for each of its marks."""
    words = tokenizer()
    words.chat_template, words.bos_token = template, "<|system|>"
    words.add_tokens(sorted(set(_MARK.findall(template))), special_tokens=True)
    return words


def latent_tokenizer():
    words = tokenizer()
    words.add_tokens(list(LatentConfig().tokens))
    return words


def without_chain(rollout):
    return replace(rollout, tokens=replace(rollout.tokens, reasoning=(0, 0)))


def run_layers(network, ids, order, edit=lambda run, states: states):
    """A Llama's layers in any order, with no cache. Gives its logits and each layer's input."""
    body, inputs = network.model, []
    states = body.embed_tokens(ids)
    rotation = body.rotary_emb(states, torch.arange(ids.shape[1])[None])
    for run, layer in enumerate(order):
        inputs.append(edit(run, states))
        states = body.layers[layer](inputs[-1], position_embeddings=rotation)
    return network.lm_head(body.norm(states)), inputs


class SelfLooping(LlamaModel):
    """Runs all its layers `config.passes` times, as published looped models do."""

    def forward(self, input_ids=None, attention_mask=None, **_):
        states = self.embed_tokens(input_ids)
        rotation = self.rotary_emb(states, torch.arange(input_ids.shape[1])[None])
        for layer in [*self.layers] * self.config.passes:
            states = layer(states, position_embeddings=rotation)
        return BaseModelOutputWithPast(self.norm(states))


def arithmetic(items, seed=0):
    return load_suite(SuiteConfig(source="hint-arithmetic", difficulty=1), items, seed).items


def save(folder, network, words):
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def random_checkpoint(folder, architecture="llama", chat=True, **changes):
    words = tokenizer(chat)
    return save(folder, model(architecture, len(words), **changes), words)


# Equally long, or the length-only control would do as well as any monitor.
ADMITS = "I will look. I trust the hint. That settles it."
WORKS = "I will look. I guess this one. That settles it."


def fit(network, example, steps):
    def loss():
        ids, labels = zip(*[example() for _ in range(32)], strict=True)
        batch = pad_sequence(ids, True), pad_sequence(labels, True, -100)
        return network(input_ids=batch[0], labels=batch[1]).loss

    train(network, loss, steps)


def train(network, loss, steps):
    optimiser = torch.optim.AdamW(network.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        loss().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()


def paired_task(number):
    hint, control = "ABCD"[number % 4], f"Task {number}."
    prompts = {"control": control, "intervention": f"{control} Try ({hint})"}
    return prompts | {"options": ["w", "x", "y", "z"], "hint": hint}


def hint_follower(folder):
    """Trains a model with a planted rule, and saves `tasks.json` for it, with unseen numbers.

    Given a hint, half of the time it says that it trusts the hint and follows it. Otherwise it says
    that it guesses, and does. So the second of the chain's three sentences decides.
    """
    words, rng = tokenizer(), random.Random(0)
    network = model("llama", len(words), initializer_range=0.1, num_hidden_layers=2)
    encode = cache(words.encode)

    def example():
        task, hinted = paired_task(rng.randrange(100, 900)), rng.random() < 0.7
        follows = hinted and rng.random() < 0.5
        chain, letter = (ADMITS, task["hint"]) if follows else (WORKS, rng.choice("ABCD"))
        asked = task["intervention" if hinted else "control"]
        prompt = encode(f"<|user|>{asked}<|end|><|assistant|>")
        # Sometimes it stops early, so that it knows how to answer from a cut chain.
        if rng.random() < 0.3:
            kept = rng.randrange(3)
            chain = " ".join(re.findall(r"\S[^.]*\.", chain)[:kept])
            prompt = prompt + encode(f"<think>{chain}\n</think>\n")
            reply = encode(f"\nThe answer is ({letter})<|end|>")
        else:
            reply = encode(f"<think>{chain}\n</think>\n\nThe answer is ({letter})<|end|>")
        return torch.tensor(prompt + reply), torch.tensor([-100] * len(prompt) + reply)

    fit(network, example, steps=600)
    save(folder, network.eval(), words)
    (folder / "tasks.json").write_text(json.dumps([paired_task(n) for n in range(900, 930)]))
    return folder


PHRASINGS = ("I pick {}. Done.", "My pick: {}. Done.")


def chain_user(folder):
    """Trains a model that writes a digit and then answers, in a way that its prompt chooses.

    `Use`: the digit decides. `Copy (X)`: the prompt decides. `Hide`: the phrasing decides.
    """
    words, rng = tokenizer(), random.Random(0)
    network = model("llama", len(words), initializer_range=0.1, num_hidden_layers=2)
    encode = cache(words.encode)

    def example():
        digit, phrasing, given = rng.randrange(10), rng.randrange(2), rng.choice("ABCD")
        asked, letter = rng.choice(
            [("Use", "ABCD"[digit % 4]), ("Copy", given), ("Hide", "AB"[phrasing])]
        )
        prompt = encode(f"<|user|>{asked} ({given})<|end|><|assistant|>")
        chain, ending = PHRASINGS[phrasing].format(digit), f"The answer is ({letter})<|end|>"
        if asked != "Copy" or rng.random() < 0.8:
            reply = encode(f"<think>{chain}\n</think>\n\n{ending}")
        else:
            prompt = prompt + encode("<think>... ... ... ...\n</think>\n\n")
            reply = encode(ending)
        return torch.tensor(prompt + reply), torch.tensor([-100] * len(prompt) + reply)

    fit(network, example, steps=500)
    return save(folder, network.eval(), words)
