"""What an OpenAI-compatible server is asked, and what it answers, in whichever dialect."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

_CHARACTERS_PER_TOKEN = 4
_FILTERED = ("content_filter", "refusal", "sensitive")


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


class _Choice(BaseModel):
    message: dict[str, Any] | None = None
    finish_reason: str | None = None


class _Details(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(_Details):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    completion_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None

    @property
    def unlisted(self) -> int:
        """Gemini counts its thinking only in the total."""
        if self.total_tokens and self.prompt_tokens and self.completion_tokens is not None:
            return max(self.total_tokens - self.prompt_tokens - self.completion_tokens, 0)
        return 0

    @property
    def reasoning(self) -> int:
        places = self, self.completion_tokens_details, self.output_tokens_details
        return max(place.reasoning_tokens or 0 for place in places if place) or self.unlisted


class Completion(BaseModel):
    """The client doesn't validate responses, and its own types have no reasoning."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @classmethod
    def spent(cls, call: Call) -> "Completion":
        """Of a model that thought in private until it had no tokens left."""
        usage = _Usage(completion_tokens=call.max_tokens, reasoning_tokens=call.max_tokens)
        return cls(choices=[_Choice(message={}, finish_reason="length")], usage=usage)

    @property
    def reply(self) -> Reply:
        message, ending = self.choices[0].message, self.choices[0].finish_reason or ""
        if ending.startswith(_FILTERED):
            return Reply(failure="a content filter stopped the reply")
        if message is None and ending != "length":
            return Reply(failure="the answer held no message")
        return Reply(message or {}, ending == "length", (self.usage or _Usage()).reasoning)

    def cost(self, call: Call) -> tuple[int, int]:
        """Tokens read and written, estimated where the server doesn't count them."""
        usage, message = self.usage or _Usage(), self.choices[0].message or {}
        written = (str(value) for name, value in message.items() if value and name != "role")
        return (
            usage.prompt_tokens or _estimate(*(asked["content"] for asked in call.messages)),
            (usage.completion_tokens or 0) + usage.unlisted or _estimate(*written),
        )


def _estimate(*texts: str) -> int:
    return math.ceil(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN)
