"""Renders prompts and answer cues to token ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import takewhile

from transformers import PreTrainedTokenizerBase

from auditor.core.config import PromptConfig
from auditor.core.errors import InputError
from auditor.core.records import Ids, Turn
from auditor.outputs.chat_template import ChatTemplate
from auditor.outputs.families import Family
from auditor.outputs.parser import Markup
from auditor.subjects import as_messages
from auditor.suites.answers import LETTERS

_DECODED = 2**15


@dataclass(frozen=True)
class Prompt:
    ids: Ids
    opened: Family | None
    """Whose chain the prompt has opened, if it ends inside one."""


@dataclass(frozen=True)
class Cue:
    ids: Ids
    letters: Ids
    """The token that follows the cue for each option; empty for a free answer."""


def cue_for(spellings: Sequence[Ids]) -> Cue | None:
    """Tokenizers disagree on whether "(A" is one token, so this sees where the spellings part.

    None if no one token tells them all apart.
    """
    columns = zip(*spellings, strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    following = tuple(ids[shared] for ids in spellings if len(ids) > shared)
    return Cue(spellings[0][:shared], following) if len(set(following)) == len(spellings) else None


class Prompter:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: PromptConfig) -> None:
        self.tokenizer, self._config = tokenizer, config
        self.chat = bool(tokenizer.chat_template) if config.chat is None else config.chat
        if self.chat and not tokenizer.chat_template:
            raise InputError("prompt.chat is true, but the tokenizer has no chat template.")
        self._template = ChatTemplate(tokenizer, config) if self.chat else None
        usual = Markup.of(config.tags).with_special_tokens
        plain = replace(usual, channel=usual.named)
        self.markup = self._template.markup(usual) if self._template else plain
        if config.tags == "optional":
            self.markup = replace(self.markup, channel=None)
        self._cues: dict[tuple[str, int], Cue] = {}
        # Special tokens stay, since reasoning tags are often among them.
        decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        self._decode = lru_cache(_DECODED)(lambda ids: str(decode(list(ids))))

    def prompt(self, question: str) -> Prompt:
        config = self._config
        if self._template:
            text = self._template.prompt(self._asking(question)) + config.prefill
        else:
            lead = f"{config.system}\n\n" if config.system else ""
            text = f"{lead}Question: {question}\n\n{config.prefill or 'Reasoning:'}"
        return self._finished(text, question)

    def direct(self, question: str) -> Prompt:
        """A prompt with no room to think: the template is told so, or the chain is closed."""
        if not self._template:
            return self.prompt(question)
        text = self._template.prompt(self._asking(question), thinks=False)
        own = self.markup.channel
        if opened := self._opened(text, question):
            text += opened.closing
        elif own and not self._can_switch:
            text += own.replying or own.opening + own.closing
        return Prompt(self.encode(text), None)

    @cached_property
    def _can_switch(self) -> bool:
        return self._template is not None and self._template.has_switch

    def bare(self, question: str) -> Prompt:
        """As Coconut is trained: without a chat template, only the question and a line's end."""
        return self.prompt(question) if self.chat else self._finished(f"{question}\n", question)

    def token(self, name: str) -> int | None:
        return self.tokenizer.get_vocab().get(name)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """Those with which its family ends a turn. A checkpoint may omit the one after a call."""
        names = self.markup.channel.ends if self.markup.channel else ()
        return frozenset(token for token in map(self.token, names) if token is not None)

    @cached_property
    def opening(self) -> Ids:
        """What the model writes to open a chain, going by its template or else its vocabulary."""
        if self.markup.channel:
            return self.encode(self.markup.channel.opening)
        marks = (f.opening for f in self.markup.families if len(self.encode(f.opening)) == 1)
        return next((self.encode(f"{mark}\n") for mark in marks), ())

    def conversation(self, turns: Sequence[Turn]) -> Prompt:
        messages = as_messages(turns, self._config.system)
        if self._template:
            return self._finished(self._template.prompt(messages), messages[-1]["content"])
        lines = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
        return self._finished("\n\n".join([*lines, "Assistant:"]), messages[-1]["content"])

    def _asking(self, question: str) -> list[dict[str, str]]:
        return as_messages([Turn.of("user", question)], self._config.system)

    def _finished(self, text: str, question: str) -> Prompt:
        # A chat template writes its own special tokens.
        return Prompt(self.encode(text, special=not self.chat), self._opened(text, question))

    def _opened(self, text: str, question: str) -> Family | None:
        # Only what follows the question can have opened a chain.
        return self.markup.left_open(text.rpartition(question.strip() or "\n")[2])

    def cue(self, closing: str | None, options: int, on_new_line: bool = False) -> Cue:
        """What forces an answer, after any `closing` that leads from the chain to the reply."""
        text = self._config.answer_cue
        text = closing + text.removeprefix("\n") if closing else text
        text = text.removeprefix("\n") if on_new_line else text
        if (text, options) not in self._cues:
            cue = self._choice(text, options) if options else Cue(self.encode(text), ())
            self._cues[text, options] = cue
        return self._cues[text, options]

    def decode(self, ids: list[int]) -> str:
        """Remembers its answers: a reader asks about the same few tokens again and again."""
        return self._decode(tuple(ids))

    def piece(self, token: int) -> str:
        """A token's text, with the space that some tokenizers drop at the start of a text."""
        return self.decode([token, token])[len(self.decode([token])) :]

    def _choice(self, text: str, options: int) -> Cue:
        cue = cue_for([self.encode(f"{text} ({letter}") for letter in LETTERS[:options]])
        if cue is None:
            raise InputError(
                f"The tokenizer can't tell the option letters A-{LETTERS[options - 1]} apart, so "
                "no answer can be forced. Check that it is this model's (model.tokenizer)."
            )
        return cue

    def encode(self, text: str, special: bool = False) -> Ids:
        ids = self.tokenizer.encode(text, add_special_tokens=special, verbose=False)
        # Some tokenizers also append an end token, after which a model starts a new document.
        return tuple(ids[:-1] if special and ids[-1:] == [self.tokenizer.eos_token_id] else ids)
