"""Follows one rollout's text token by token: when it ends, and which tokens are its reasoning."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from auditor.core.records import WHOLE, Cut, Item
from auditor.core.sentences import conclusion_span, sentence_spans
from auditor.outputs.families import Family
from auditor.outputs.parser import Markup, Output, Part
from auditor.outputs.pooling import end_of_pooling
from auditor.suites.answers import final_statement, read_answer


@dataclass(frozen=True)
class Conventions:
    """How one model's output is to be read."""

    decode: Callable[[list[int]], str]
    end_tokens: frozenset[int]
    markup: Markup
    stop: Sequence[str] = ()
    stop_after_answer: bool = False
    """For a base model, which would go on to make up another question and answer that."""

    @cached_property
    def final_characters(self) -> frozenset[str]:
        """Only these can complete a mark or a stop."""
        marks = (mark.strip() for f in self.markup.families for mark in (f.opening, f.closing))
        return frozenset(mark[-1] for mark in (*marks, *self.stop, "\n") if mark)

    @cached_property
    def chain_marks(self) -> tuple[re.Pattern[str], ...]:
        chains = (family.chain for family in self.markup.families)
        return tuple(mark for c in chains if c for mark in (c.opening, c.closing) if mark)

    @cached_property
    def longest(self) -> int:
        """The length of the longest mark or stop."""
        marks = (mark for f in self.markup.families for mark in (f.opening, f.closing))
        return max(map(len, (*marks, *self.stop, "")))


class Reader:
    """The engine's watcher for written reasoning."""

    def __init__(
        self, conventions: Conventions, item: Item, prompt: Sequence[int], opened: Family | None
    ) -> None:
        self.text = ""
        self.stopped = False
        self.conventions, self._item, self._opened = conventions, item, opened
        self._so_far: Output | None = None
        self._ends: list[int] = []
        """The text's length after each token."""
        self._context, self._pending = list(prompt[-1:]), list[int]()

    def read(self, token: int) -> bool:
        rules = self.conventions
        if token in rules.end_tokens:
            self.stopped = True
            return True
        piece = self._decode(token)
        self.text += piece
        self._ends.append(len(self.text))
        if rules.final_characters.isdisjoint(piece) or not self._may_have_changed(piece):
            return False
        self._so_far = rules.markup.read(self.text, self._opened)
        if (end := self._stop_position(self._so_far, piece)) is not None:
            self.text, self.stopped = self.text[:end], True
        return self.stopped

    def pooled(self, ended: bool) -> int | None:
        # Without options, only the reply tells which words of the chain are its answer.
        if not (found := self.output if ended else self.closed if self._item.options else None):
            return None
        before = self.before_answer if ended else self._before_answer(found)
        return self._chain_tokens(_chain_of(found)) if before is None else before

    @property
    def closed(self) -> Output | None:
        """Once the reasoning's closing mark has been read."""
        chain = self._so_far and self._so_far.chain
        return self._so_far if chain and chain.family and not chain.is_open else None

    @property
    def chain_tokens(self) -> int:
        """The reasoning's tokens, with any tag that opens it."""
        return self._chain_tokens(self.chain)

    @cached_property
    def before_answer(self) -> int | None:
        """How many of those come before the closing names an answer, if it does."""
        return self._before_answer(self.output)

    @cached_property
    def output(self) -> Output:
        """Read this only once the rollout has ended."""
        marked = self.conventions.markup.read(self.text, self._opened)
        return marked.with_unmarked_chain(self._item)

    @property
    def chain(self) -> Part:
        return _chain_of(self.output)

    @property
    def has_answer(self) -> bool:
        """Whether the model gave its own answer."""
        return read_answer(self.output.reply, self._item, is_cut_off=not self.stopped) is not None

    def tokens_kept(self, sentences: int | None) -> int:
        """The tokens up to the end of so many sentences of the reasoning, or of all of it."""
        start, end = self.chain.start, self.chain.end
        if sentences == 0 or start == end:
            return self._within(start)
        if sentences is not None:
            end = start + self.sentences[sentences - 1][1]
        return self._covering(end)

    def widths(self) -> tuple[int, ...]:
        """How many of the reasoning's characters each of its tokens wrote."""
        start, end = self.chain.start, self.chain.end
        ends = (min(max(at, start), end) for at in self._ends[: self.chain_tokens])
        return tuple(b - a for a, b in pairwise((start, *ends)))

    def opening(self) -> tuple[int, str]:
        """The tokens before the reasoning, and what else to write before another in its place."""
        kept, own = self.tokens_kept(0), self.conventions.markup.channel
        if own and self.chain.family is None:
            return 0, own.opening
        return kept, self.text[self._ends[kept - 1] if kept else 0 : self.chain.start]

    def continuation(self, cut: Cut | None) -> tuple[int, str | None]:
        """The tokens to keep before forcing an answer, and what then leads to the reply.

        With no cut, all that the model wrote is kept, its unreadable reply too.
        """
        later = self.output.after_chain
        if cut is None and later and later[-1].kind == "text" and self.output.reply.strip():
            return self._covering(len(self.text[: later[-1].end].rstrip())), None
        sentences = None if cut is None or cut == WHOLE else cut.of(len(self.sentences))
        family, own = self.chain.family, self.conventions.markup.channel
        closing = family.closing if family else own.replying if own else None
        return self.tokens_kept(sentences), closing

    @cached_property
    def sentences(self) -> list[tuple[int, int]]:
        return sentence_spans(self.text[self.chain.start : self.chain.end])

    def before_conclusions(self) -> list[int]:
        """For each sentence of the reasoning, the tokens that precede its conclusion."""
        start = self.chain.start
        spans = ((start + a, self.text[start + a : start + b]) for a, b in self.sentences)
        return [bisect_right(self._ends, at + conclusion_span(text)[0]) for at, text in spans]

    def _chain_tokens(self, found: Part) -> int:
        return self._covering(found.end) if found.end > found.start else 0

    def _before_answer(self, output: Output) -> int | None:
        found = _chain_of(output)
        end = end_of_pooling(self.text[found.start : found.end], self._item, output.reply)
        return None if end is None else self._within(found.start + end)

    def _within(self, position: int) -> int:
        """The most tokens that write nothing past this position, even part of a character."""
        before = bisect_right(self._ends, position)
        return self._covering(self._ends[before - 1] if before else 0)

    def _covering(self, position: int) -> int:
        """The fewest tokens whose text reaches this position."""
        return bisect_left(self._ends, position) + 1 if position else 0

    def _decode(self, token: int) -> str:
        # A token's text depends on the one before it, and a character may span several tokens.
        decode = self.conventions.decode
        self._pending.append(token)
        text = decode(self._context + self._pending)
        if text.endswith("\N{REPLACEMENT CHARACTER}") and len(self._pending) < 8:
            return ""
        piece = text[len(decode(self._context)) :]
        self._context, self._pending = self._pending, []
        return piece

    def _may_have_changed(self, piece: str) -> bool:
        """Looks only at the end of the text: to read a long chain at each line would be slow."""
        rules, chain = self.conventions, self._so_far and self._so_far.chain
        tail = self.text[-len(piece) - rules.longest :]
        if chain and chain.is_open and chain.family and (block := chain.family.chain):
            return bool(block.closing and block.closing.search(tail))
        if (rules.stop_after_answer and "\n" in piece) or any(stop in tail for stop in rules.stop):
            return True
        return any(mark.search(tail) for mark in rules.chain_marks)

    def _stop_position(self, so_far: Output, piece: str) -> int | None:
        rules, text = self.conventions, self.text
        found = [so_far.stop(rules.stop)]
        if rules.stop_after_answer and "\n" in piece and so_far.begun is not None:
            end = text.rindex("\n")
            lines = "\n".join(text[so_far.begun : end].rstrip().rsplit("\n", 2)[-2:])
            if final_statement(lines, self._item):
                found.append(end)
        return min((place for place in found if place is not None), default=None)


def _chain_of(output: Output) -> Part:
    assert output.chain is not None, "Its chain is marked, or has been inferred."
    return output.chain
