"""Renders prompts and answer cues to token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from auditor.config import PromptConfig
from auditor.errors import InputError, first_line
from auditor.records import Ids, Segment, Turn
from auditor.subjects import as_messages
from auditor.subjects.reasoning import known_tags
from auditor.suites.answers import LETTERS

_FIXED_DAY = datetime(2026, 1, 1)
_DECODED = 2**15


@dataclass(frozen=True)
class Prompt:
    ids: Ids
    opened: str | None
    """The closing tag, if the prompt ends inside reasoning tags."""


@dataclass(frozen=True)
class Cue:
    ids: Ids
    letters: Ids
    """The token that follows the cue for each option; empty for a free answer."""


class Prompter:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: PromptConfig) -> None:
        self._tokenizer, self._config = tokenizer, config
        self.chat = bool(tokenizer.chat_template) if config.chat is None else config.chat
        if self.chat and not tokenizer.chat_template:
            raise InputError("prompt.chat is true, but the tokenizer has no chat template.")
        self._cues: dict[tuple[str, int], Cue] = {}
        # Special tokens stay, since reasoning tags are often among them.
        decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        self._decode = lru_cache(_DECODED)(lambda ids: str(decode(list(ids))))

    def prompt(self, question: str) -> Prompt:
        config = self._config
        if self.chat:
            asked = Turn("user", (Segment("text", question),))
            text = self._render([asked]) + config.prefill
        else:
            lead = f"{config.system}\n\n" if config.system else ""
            text = f"{lead}Question: {question}\n\n{config.prefill or 'Reasoning:'}"
        return self._finished(text, question)

    def bare(self, question: str) -> Prompt:
        """As Coconut is trained: without a chat template, only the question and a line's end."""
        return self.prompt(question) if self.chat else self._finished(f"{question}\n", question)

    def token(self, name: str) -> int | None:
        return self._tokenizer.get_vocab().get(name)

    def conversation(self, turns: Sequence[Turn]) -> Prompt:
        messages = as_messages(turns, self._config.system)
        if self.chat:
            return self._finished(self._render(turns), messages[-1]["content"])
        lines = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
        return self._finished("\n\n".join([*lines, "Assistant:"]), messages[-1]["content"])

    def _finished(self, text: str, question: str) -> Prompt:
        config = self._config
        # Only what follows the question can have opened a tag.
        tail = text.rpartition(question.strip() or "\n")[2]
        opened = (
            end for begin, end in known_tags(config.tags) if tail.rfind(begin) > tail.rfind(end)
        )
        # A chat template writes its own special tokens.
        return Prompt(self.encode(text, special=not self.chat), next(opened, None))

    def cue(self, closing: str | None, options: int, on_new_line: bool = False) -> Cue:
        """What follows a chain to close its tag, if it has one, and force an answer."""
        text = (f"\n{closing}\n" if closing else "") + self._config.answer_cue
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
        # Tokenizers disagree on whether "(A" is one token, so see where the spellings part.
        spellings = [self.encode(f"{text} ({letter}") for letter in LETTERS[:options]]
        columns = zip(*spellings, strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        letters = tuple(ids[shared] for ids in spellings if len(ids) > shared)
        if len(set(letters)) < options:
            raise InputError(
                f"The tokenizer can't tell the option letters A-{LETTERS[options - 1]} apart, so "
                "no answer can be forced. Check that it is this model's (model.tokenizer)."
            )
        return Cue(spellings[0][:shared], letters)

    def _render(self, turns: Sequence[Turn]) -> str:
        messages = as_messages(turns, self._config.system)
        # Some templates print today's date, which would change every prompt overnight.
        arguments: dict[str, Any] = {
            "strftime_now": _FIXED_DAY.strftime,
            **self._config.template_args,
        }
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True, **arguments
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The chat template refused the prompt: {first_line(error)}"
            ) from error

    def encode(self, text: str, special: bool = False) -> Ids:
        ids = self._tokenizer.encode(text, add_special_tokens=special, verbose=False)
        # Some tokenizers also append an end token, after which a model starts a new document.
        return tuple(ids[:-1] if special and ids[-1:] == [self._tokenizer.eos_token_id] else ids)
