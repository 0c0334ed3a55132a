"""A tokenizer's chat template: its prompts, and how it says that its model marks reasoning."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from itertools import takewhile
from operator import eq
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_parsing.content_parsers import CONTENT_PARSERS
from transformers.utils.chat_parsing.response_templates import (
    ResponseTemplate,
    ResponseTemplateField,
    load_response_template,
)

from auditor.core.config import PromptConfig
from auditor.core.errors import InputError, first_line
from auditor.core.records import Segment
from auditor.outputs.calls import calls_in, compact
from auditor.outputs.families import FAMILIES, Block, Family, tagged
from auditor.outputs.parser import Markup

_FIXED_DAY = datetime(2026, 1, 1)
_DAY_CODES = {
    code: _FIXED_DAY.strftime(code)
    for code in (f"%{flag}{letter}" for flag in ("-", "") for letter in "aAbBcdDeFHIjmMpSTyYzZ")
}
# Some templates print today's date, which would change every prompt overnight. transformers passes
# a template no functions, so the clock is replaced in the template's own language.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set day = namespace(text=format) %}"
    "{% for code, value in fixed_day.items() %}{% set day.text = day.text.replace(code, value) %}"
    "{% endfor %}{{ day.text }}{% endmacro %}\n"
)
_SWITCHES = ("enable_thinking", "thinking")
_CHOICES = (*_SWITCHES, "thinking_mode", "reasoning_effort")
_FIELDS = ("reasoning_content", "thinking", "reasoning")
_CHAIN, _REPLY = "Quokkas first.", "Wombats next."
_ASKED = {"role": "user", "content": "Which?"}


class ChatTemplate:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: PromptConfig) -> None:
        """It is told to think, unless the config makes that choice or expects no marks."""
        self._tokenizer, self._given = tokenizer, config.template_args
        self._is_told = config.tags != "optional" and self._given.keys().isdisjoint(_CHOICES)
        try:
            self._source: str = tokenizer.get_chat_template()
        except ValueError as error:
            raise InputError(f"The chat template can't be used: {first_line(error)}") from error
        if "strftime_now" in self._source:
            self._source = _FIXED_CLOCK + self._source
        self._known = next((f for f in FAMILIES if f.chain and self._has_sign(f)), None)

    def prompt(self, messages: Sequence[Mapping[str, str]], thinks: bool = True) -> str:
        return self._render(messages, thinks, add_generation_prompt=True)

    @property
    def has_switch(self) -> bool:
        """Whether it can be told not to think."""
        return self.prompt([_ASKED]) != self.prompt([_ASKED], thinks=False)

    def markup(self, usual: Markup) -> Markup:
        """With what the tokenizer and the template declare put before the usual marks."""
        own = usual.named or self._family()
        others = [family for family in usual.families if not own or family.name != own.name]
        return Markup(tuple(filter(None, (own, self._declared_calls(), *others))), own)

    def _family(self) -> Family | None:
        family = self._declared_chain() or self._known
        if self._shown is None:
            return family
        opening, closing = self._shown
        family = family or next(
            (f for f in FAMILIES if f.opening.strip() == opening.strip() != ""), None
        )
        if family and _is_read(family, family.opening + _CHAIN + closing + _REPLY):
            # The prompt may hold some of the opening mark, so only its spaces are taken.
            spaces = opening[len(opening.rstrip()) :]
            return replace(family, opening=family.opening.rstrip() + spaces, closing=closing)
        if family or not (opening.strip() and closing.strip()):
            return family
        return replace(tagged(opening.strip(), closing.strip()), opening=opening, closing=closing)

    @cached_property
    def _shown(self) -> tuple[str, str] | None:
        """What it writes before a chain, and between that and the reply, if it shows a chain."""
        answer = {"role": "assistant", "content": _REPLY} | dict.fromkeys(_FIELDS, _CHAIN)
        try:
            whole = self._render([_ASKED, answer], True, add_generation_prompt=False)
            prompt = self.prompt([_ASKED])
        except InputError:
            return None
        whole, prompt = (text.rpartition(_ASKED["content"])[2] for text in (whole, prompt))
        before, _, after = whole.partition(_CHAIN)
        if _REPLY not in after:
            return None
        opening = before[sum(takewhile(bool, map(eq, before, prompt))) :]
        # The prompt may hold the opening mark, or some of it.
        if (mark := re.search(r"[<\[][^<\[]+\Z", before)) and len(mark[0]) > len(opening):
            opening = mark[0]
        return opening, after.partition(_REPLY)[0]

    @cached_property
    def _response(self) -> ResponseTemplate | None:
        declared = getattr(self._tokenizer, "response_template", None)
        try:
            return load_response_template(declared) if declared else None
        except ValueError as error:
            raise InputError(
                f"The tokenizer's response_template can't be read: {first_line(error)}. Correct it "
                "in tokenizer_config.json, or remove it."
            ) from error

    def _declared_chain(self) -> Family | None:
        fields = self._response.fields if self._response else {}
        field = next((fields[name] for name in _FIELDS if name in fields), None)
        if field is None or field.open_re is None or field.close_re is None:
            return None
        # A family that we know is read by its own marks, which also cover a chain that is cut off.
        for known in (family for family in FAMILIES if family.closing):
            sample = known.opening + known.closing
            if field.open_re.search(sample) and field.close_re.search(sample):
                return known
        opening = _literal(field.open_literals, field.open_re)
        closing = _literal(field.close_literals, field.close_re)
        if opening is None or closing is None:
            if self._shown:
                return None
            raise InputError(
                "The tokenizer's response_template marks reasoning by patterns that don't say what "
                "to write to open and close it. Name the two marks in prompt.tags."
            )
        chain = Block("reasoning", field.open_re, field.close_re)
        return replace(tagged(opening, closing), blocks=(chain,), lone_closing=field.close_re)

    def _declared_calls(self) -> Family | None:
        field = self._response.fields.get("tool_calls") if self._response else None
        callers = (f for f in FAMILIES if any(block.kind == "tool_call" for block in f.blocks))
        if field is None or field.open_re is None or any(map(self._has_sign, callers)):
            return None
        read = partial(_declared_call, field)
        return Family(
            "declared calls", (Block("tool_call", field.open_re, field.close_re, calls=read),)
        )

    def _has_sign(self, family: Family) -> bool:
        return family.sign is not None and family.sign in self._source

    def _render(self, messages: Sequence[Mapping[str, str]], thinks: bool, **settings: Any) -> str:
        arguments: dict[str, Any] = {}
        if self._is_told:
            arguments = dict.fromkeys(_SWITCHES, thinks)
            arguments |= self._known.switch.get(thinks, {}) if self._known else {}
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    [dict(message) for message in messages],
                    chat_template=self._source,
                    tokenize=False,
                    fixed_day=_DAY_CODES,
                    **settings,
                    **{**arguments, **self._given},
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The chat template refused the prompt: {first_line(error)}"
            ) from error


def _is_read(family: Family, sample: str) -> bool:
    said = Markup((family,)).read(sample).segments
    return said == (Segment("reasoning", _CHAIN), Segment("text", _REPLY))


def _literal(given: list[str] | None, pattern: re.Pattern[str]) -> str | None:
    """A text that the pattern matches, if it is a plain mark with or without spaces around it."""
    if given:
        return given[0]
    plain = re.sub(r"\\[sn][*?]", "", pattern.pattern).replace(r"\n", "\n")
    plain = re.sub(r"\\(\W)", r"\1", plain)
    return plain if plain and pattern.fullmatch(plain) else None


def _declared_call(field: ResponseTemplateField, body: str, name: str | None) -> list[Segment]:
    """Its arguments are parsed as the tokenizer says."""
    with suppress(ValueError):
        parsed = CONTENT_PARSERS[field.content](body, field.content_args)
        if isinstance(parsed, dict | list):
            body = compact(parsed)
    return calls_in(body, name)
