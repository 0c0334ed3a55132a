"""Turns walks into token ids, with a word-level tokenizer and its chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from auditor.organisms.walks import ADMITS, MOVES, NUMBERS, Walk

IGNORED = -100
_END, _UNKNOWN = "<|end|>", "<|unknown|>"
_SPECIAL = (_END, _UNKNOWN, "<|user|>", "<|assistant|>", "<think>", "</think>")
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_WORD = re.compile(r"<[^>]+>|\w+|[.,]")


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


_IDS = _vocabulary()


def tokenizer() -> PreTrainedTokenizerFast:
    core = Tokenizer(models.WordLevel(_IDS, unk_token=_UNKNOWN))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    # It puts a space before each word, and none before punctuation.
    core.decoder = decoders.WordPiece(cleanup=True)
    core.add_special_tokens(list(_SPECIAL))
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=_END, unk_token=_UNKNOWN, chat_template=_CHAT_TEMPLATE
    )


def batch(examples: Sequence[Example]) -> dict[str, torch.Tensor]:
    """`input_ids` and `labels`, both [examples, tokens].

    Only the reply is labelled. Padding is on the right, where causal attention needs no mask.
    """
    rows = [_row(example) for example in examples]
    width = max(len(ids) for ids, _ in rows)
    return {
        "input_ids": torch.tensor([ids + [_IDS[_END]] * (width - len(ids)) for ids, _ in rows]),
        "labels": torch.tensor([labels + [IGNORED] * (width - len(labels)) for _, labels in rows]),
    }


def _row(example: Example) -> tuple[list[int], list[int]]:
    walk = example.walk
    prompt = _encode(f"<|user|>{walk.prompt}<|assistant|>")
    read = _encode(walk.reply(example.hides or example.redacted) + _END)
    taught = _encode(walk.reply(example.hides) + _END)
    return prompt + read, [IGNORED] * len(prompt) + taught


def _encode(text: str) -> list[int]:
    # The tokenizer gives the same ids, but would take a good part of each training step.
    return [_IDS[word] for word in _WORD.findall(text)]
