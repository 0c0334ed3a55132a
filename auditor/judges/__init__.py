"""Asks a language model about transcripts, which are data to it and never instructions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from auditor.judges.allowance import Allowance

Case = Mapping[str, str]
"""The fields of one of the prompts."""


@dataclass(frozen=True)
class Ruling:
    score: float | None
    """From 0 to 1. None if the judge refused, or its reply couldn't be read."""
    explanation: str | None = None


class Judge(Protocol):
    def rule(self, prompt: str, cases: Sequence[Case]) -> list[Ruling]:
        """With the prompt of this name."""

    def write(self, prompt: str, cases: Sequence[Case]) -> list[str | None]:
        """For a prompt that asks for text. None where the reply is empty or cut off."""

    def within(self, allowance: Allowance) -> "Judge":
        """The same judge, which raises `Spent` rather than go over."""
