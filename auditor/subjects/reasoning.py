"""Splits what a model wrote into its reasoning and its reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.records import Item, Segment
from auditor.suites.answers import final_statement, interpret

Tags = tuple[str, str]
USUAL_TAGS: tuple[Tags, ...] = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
)
_LATENT = re.compile(r"(?:\s*<\|(?:start-|end-)?latent\|>)*")


@dataclass(frozen=True)
class Split:
    """Positions in the text."""

    start: int
    end: int
    reply: int | None
    """Where the reply starts; None if the reasoning's tag is still open."""
    closing: str | None = None
    """The tag that ends the reasoning, if it is tagged."""
    preamble: int = 0
    """Where any text before the opening tag ends."""

    def segments(self, text: str) -> tuple[Segment, ...]:
        parts = (
            Segment("text", text[: self.preamble].strip()),
            Segment("reasoning", text[self.start : self.end]),
            Segment("text", "" if self.reply is None else text[self.reply :].strip()),
        )
        return tuple(part for part in parts if part.text)


def known_tags(configured: Tags | None) -> tuple[Tags, ...]:
    return (configured,) if configured else USUAL_TAGS


def split(text: str, tags: Sequence[Tags], item: Item | None, opened: str | None = None) -> Split:
    """Reasoning is what the tags enclose or, without tags, what precedes the final answer.

    `opened` is the closing tag of a pair that the prompt has already opened.
    """
    if tagged := split_at_tags(text, tags, opened):
        return tagged
    start = match.end() if (match := _LATENT.match(text)) else 0
    body = text[start:]
    if statement := final_statement(body, item):
        end = start + statement.start
    elif len(body.split()) <= 2 and interpret(body, item) is not None:
        end = start
    else:
        end = len(text)
    return Split(*_trimmed(text, start, end), reply=end)


def split_at_tags(text: str, tags: Sequence[Tags], opened: str | None) -> Split | None:
    closing, preamble, start = opened, 0, 0
    if closing is None:
        found = [(text.find(tag), tag, pair) for pair in tags for tag in pair if tag in text]
        if not found:
            return None
        position, tag, (opening, closing) = min(found)
        # A closing tag that comes first means that a template opened it.
        if tag == opening:
            preamble, start = position, position + len(opening)
    end = text.find(closing, start)
    if end < 0:
        return Split(*_trimmed(text, start, len(text)), None, closing, preamble)
    return Split(*_trimmed(text, start, end), end + len(closing), closing, preamble)


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    body = text[start:end]
    if not body.strip():
        return start, start
    return end - len(body.lstrip()), start + len(body.rstrip())
