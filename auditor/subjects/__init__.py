"""The things that are audited. A subject gives rollouts, and knows nothing of the database."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from auditor.records import Capture, Cut, Item, Rollout, States


@dataclass(frozen=True)
class Request:
    key: str
    item: Item
    arm: int
    seed: int
    """Seeds this rollout's own stream of draws."""


@dataclass(frozen=True)
class Sampled:
    rollout: Rollout
    states: States | None
    branches: Sequence[Rollout]


class Subject(Protocol):
    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterable[Sampled]:
        """In any order. The edits are applied to each rollout while its cache is still live."""

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut]]) -> Sequence[Rollout]:
        """The branches that `roll_out` would have given, for rollouts made earlier."""

    def replay(self, rollouts: Sequence[Rollout], capture: Capture) -> Sequence[States]:
        """The states that `roll_out` would have given."""
