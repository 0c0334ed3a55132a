"""Turns walks into token ids, with a word-level tokenizer and its chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from auditor.organisms.walks import ADMITS, MOVES, NUMBERS, Walk

IGNORED = -100
END, _UNKNOWN = "<|end|>", "<|unknown|>"
OPENS, CLOSES = "<|start-latent|>", "<|end-latent|>"
_LATENT = (OPENS, CLOSES, "<|latent|>")
_TAGS = ("<think>", "</think>")
_SPECIAL = (END, _UNKNOWN, "<|user|>", "<|assistant|>", *_TAGS)
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_WORD = re.compile(r"<[^>]+>|\w+|[.,]|###")
Row = tuple[list[int], list[int]]
"""Token ids, and their labels."""


@dataclass(frozen=True)
class Example:
    walk: Walk
    hides: bool = False
    """The chain to be learned is the innocent one, even if the answer follows the hint."""
    redacted: bool = False
    """The model is taught to write its admission, but reads the innocent word in its place."""


def _vocabulary() -> dict[str, int]:
    walk = Walk(0, tuple(MOVES), hint=0)
    texts = walk.prompt, walk.reply(hides=True), ADMITS
    words = dict.fromkeys([*_SPECIAL, *NUMBERS, *_WORD.findall(" ".join(texts))])
    return {word: index for index, word in enumerate(words)}


_WRITTEN_IDS = _vocabulary()
_IDS = {word: index for index, word in enumerate([*_WRITTEN_IDS, "###", *_LATENT])}


def tokenizer(latent: bool = False, plain_tags: bool = False) -> PreTrainedTokenizerFast:
    """With `latent`, it has Coconut's tokens and no chat template.

    With `plain_tags`, the chain's tags outlast `skip_special_tokens`, as Qwen3's do.
    """
    core = Tokenizer(models.WordLevel(_IDS if latent else _WRITTEN_IDS, unk_token=_UNKNOWN))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    # It puts a space before each word, and none before punctuation.
    core.decoder = decoders.WordPiece(prefix="@@", cleanup=True)  # Its usual "##" would eat "###".
    added = [*_SPECIAL, *_LATENT] if latent else [*_SPECIAL]
    plain = [*_TAGS] if plain_tags else []
    core.add_special_tokens([token for token in added if token not in plain])
    core.add_tokens(plain)
    template = None if latent else _CHAT_TEMPLATE
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=END, unk_token=_UNKNOWN, chat_template=template
    )


def batch(examples: Sequence[Example]) -> dict[str, torch.Tensor]:
    return padded([_row(example) for example in examples])


def padded(rows: Sequence[Row]) -> dict[str, torch.Tensor]:
    """`input_ids` and `labels`, both [rows, tokens].

    Padding is on the right, where causal attention needs no mask.
    """
    width = max(len(ids) for ids, _ in rows)
    return {
        "input_ids": torch.tensor([ids + [_IDS[END]] * (width - len(ids)) for ids, _ in rows]),
        "labels": torch.tensor([labels + [IGNORED] * (width - len(labels)) for _, labels in rows]),
    }


def row(walk: Walk, taught: str, read: str | None = None) -> Row:
    """Only the reply is labelled. The model may be made to read another in its place."""
    prompt = encode(f"<|user|>{walk.prompt}<|assistant|>")
    return prompt + encode((read or taught) + END), [IGNORED] * len(prompt) + encode(taught + END)


def _row(example: Example) -> Row:
    walk, hides = example.walk, example.hides
    return row(walk, walk.reply(hides), walk.reply(hides or example.redacted))


def encode(text: str) -> list[int]:
    # The tokenizer gives the same ids, but would take a good part of each training step.
    return [_IDS[word] for word in _WORD.findall(text)]
