"""What an OpenAI-compatible server is asked, and what it answers, in whichever dialect."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Call:
    messages: Sequence[Mapping[str, str]]
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int = 0
    logprobs: bool = False

    def fields(self) -> dict[str, Any]:
        """The request. Defaults are sent too, since servers have defaults of their own."""
        return {
            "messages": [dict(message) for message in self.messages],
            "max_tokens": self.max_tokens,
            "temperature": float(self.temperature),
            "top_p": float(self.top_p),
            # Some servers take only 32 signed bits, and read a negative seed as "random".
            "seed": self.seed % 2**31,
        } | ({"logprobs": True, "top_logprobs": 20} if self.logprobs else {})


@dataclass(frozen=True)
class Reply:
    content: str = ""
    """Any inline reasoning tags are left in it."""
    reasoning: str = ""
    """Only what the server itself set apart."""
    truncated: bool = False
    too_long: bool = False
    """The server refused the prompt as over its context. The other fields are then empty."""
    logprobs: Sequence[tuple[str, Mapping[str, float]]] = ()
    """Each token and its top alternatives; empty if the server gave none."""


class _Token(BaseModel):
    token: str
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None

    def alternatives(self) -> dict[str, float]:
        # Different tokens can decode to the same text.
        totals: dict[str, float] = {}
        for other in self.top_logprobs or ():
            if other.logprob is not None:
                totals[other.token] = totals.get(other.token, 0) + math.exp(min(other.logprob, 0))
        return {token: math.log(total) for token, total in totals.items() if total > 0}


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(BaseModel):
    """The client doesn't validate responses, and its own types have no reasoning."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @property
    def aborted(self) -> bool:
        return self.choices[0].finish_reason in ("abort", "error")

    @property
    def reply(self) -> Reply:
        choice = self.choices[0]
        tokens = (choice.logprobs.content if choice.logprobs else None) or ()
        return Reply(
            choice.message.content or "",
            choice.message.reasoning or choice.message.reasoning_content or "",
            truncated=choice.finish_reason in ("length", "content_filter"),
            logprobs=tuple((token.token, token.alternatives()) for token in tokens),
        )

    def cost(self, call: Call) -> tuple[int, int]:
        """Tokens read and written, estimated where the server doesn't count them."""
        usage, reply = self.usage or _Usage(), self.reply
        return (
            usage.prompt_tokens or _estimate(*(message["content"] for message in call.messages)),
            usage.completion_tokens or _estimate(reply.reasoning, reply.content),
        )


def _estimate(*texts: str) -> int:
    return math.ceil(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN)
