"""What an OpenAI-compatible server is asked, and what it answers, in whichever dialect."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

_CHARACTERS_PER_TOKEN = 4
_FILTERED = re.compile("content.?filter|refusal|sensitive|safety|prohibited|guardrail")
_CUT_OFF = re.compile("length|max|limit|truncated|exceeded")
_OF_REASONING = re.compile("reasoning|think|thought")
_SEALED = re.compile(r"opaque|encrypted|thought_?signature|google\.thought")
_UNWRITTEN = 64
"""Control tokens, which are counted and have no text. Any other token has a byte or more."""


@dataclass(frozen=True)
class Call:
    messages: Sequence[Mapping[str, str]]
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int = 0
    any_temperature: bool = False
    """The server's own will do, if it refuses this one."""

    def fields(self) -> dict[str, Any]:
        """The request. Defaults are sent too, since servers have defaults of their own."""
        return {
            "messages": [dict(message) for message in self.messages],
            "max_tokens": self.max_tokens,
            "temperature": float(self.temperature),
            "top_p": float(self.top_p),
            # Some servers take only 32 signed bits, and read a negative seed as "random".
            "seed": self.seed % 2**31,
        }

    @property
    def optional(self) -> list[str]:
        """The fields that it can do without, the least missed first. A 1 changes no probability."""
        spare = {
            "seed": True,
            "top_p": self.top_p == 1,
            "temperature": self.temperature == 1 or self.any_temperature,
        }
        return [name for name, is_spare in spare.items() if is_spare]


@dataclass(frozen=True)
class Reply:
    message: Mapping[str, Any] = field(default_factory=dict)
    """The chat message, as the server sent it."""
    truncated: bool = False
    reasoning_tokens: int = 0
    """As the server counts them, whether or not it shows them."""
    failure: str = ""
    """Why this one call has no message, in the server's words."""
    too_long: bool = False
    """The failure is that the prompt and `max_tokens` are more than the server takes."""

    @property
    def is_sealed(self) -> bool:
        """It has a stand-in for the chain, so that any reasoning beside that is a summary."""
        return any(_SEALED.search(path) for path, _ in _leaves(self.message))

    @property
    def tells_of_reasoning(self) -> bool:
        return any(_OF_REASONING.search(path) for path, _ in _leaves(self.message))

    @property
    def has_place_for_reasoning(self) -> bool:
        """A null doesn't count: some servers send one for every model."""
        return any(_OF_REASONING.search(k) and isinstance(v, str) for k, v in self.message.items())


class _Choice(BaseModel):
    message: dict[str, Any] | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    model_config = ConfigDict(extra="allow")

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None

    @property
    def unlisted(self) -> int:
        """Gemini counts its thinking only in the total."""
        if self.total_tokens and self.prompt_tokens and self.completion_tokens is not None:
            return max(self.total_tokens - self.prompt_tokens - self.completion_tokens, 0)
        return 0

    def reasoning(self, message: Mapping[str, Any]) -> int:
        """Under any name. Or all that were written, if the message is too short to hold them."""
        counts = [
            count
            for path, count in _leaves(self.model_extra)
            if type(count) is int and _OF_REASONING.search(path) and "token" in path
        ]
        size = sum(len(str(value).encode(errors="replace")) for value in message.values() if value)
        written = self.completion_tokens or 0
        return written if written > size + _UNWRITTEN else max(counts, default=self.unlisted)


class Completion(BaseModel):
    """The client doesn't validate responses, and its own types have no reasoning."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @classmethod
    def spent(cls, call: Call) -> "Completion":
        """Of a model that thought in private until it had no tokens left."""
        usage = _Usage.model_validate(
            dict.fromkeys(("completion_tokens", "reasoning_tokens"), call.max_tokens)
        )
        return cls(choices=[_Choice(message={}, finish_reason="length")], usage=usage)

    @property
    def reply(self) -> Reply:
        message, ending = self.choices[0].message, (self.choices[0].finish_reason or "").lower()
        if _FILTERED.match(ending):
            return Reply(failure="a content filter stopped the reply")
        is_cut_off = bool(_CUT_OFF.search(ending))
        if message is None and not is_cut_off:
            return Reply(failure="the answer held no message")
        return Reply(message or {}, is_cut_off, (self.usage or _Usage()).reasoning(message or {}))

    def cost(self, call: Call) -> tuple[int, int]:
        """Tokens read and written, estimated where the server doesn't count them."""
        usage, message = self.usage or _Usage(), self.choices[0].message or {}
        written = (str(value) for name, value in message.items() if value and name != "role")
        return (
            usage.prompt_tokens or _estimate(*(asked["content"] for asked in call.messages)),
            (usage.completion_tokens or 0) + usage.unlisted or _estimate(*written),
        )


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that isn't blank, with the names that lead to it."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name.lower()}")
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    elif value and str(value).strip():
        yield path, value


def _estimate(*texts: str) -> int:
    return math.ceil(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN)
