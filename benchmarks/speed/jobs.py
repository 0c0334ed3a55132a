"""A language model's work, in a form that every contender can take."""

from dataclasses import dataclass
from typing import Any

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Job:
    """Sampling is at temperature 1 from the whole vocabulary, and no token ends a rollout."""

    prompts: tuple[Ids, ...]
    lengths: tuple[int, ...]
    """For each prompt, the tokens in each of its rollouts."""
    samples: int
    states: bool = False
    """Whether to pool every layer's states over each rollout."""
    cuts: tuple[int, ...] = ()
    """After this many tokens, the `cue` forces one of the `letters`."""
    cue: Ids = ()
    letters: Ids = ()
    greedy: bool = False

    @property
    def requests(self) -> list[tuple[Ids, int]]:
        pairs = zip(self.prompts, self.lengths, strict=True)
        return [pair for pair in pairs for _ in range(self.samples)]


@dataclass(frozen=True)
class Output:
    """In the order of the requests. None is what wasn't asked, or a contender can't give."""

    lengths: list[int]
    tokens: list[list[int]] | None = None
    states: Any = None
    """An array [requests, layers, width], summed over all of a rollout's tokens but the last."""
    answers: list[list[int]] | None = None
    """For each cut."""
    note: str | None = None
    """What a reader of this contender's time should know."""

    @classmethod
    def of(
        cls, tokens: list[list[int]], states: Any = None, answers: list[list[int]] | None = None
    ) -> "Output":
        return cls(list(map(len, tokens)), tokens, states, answers)
