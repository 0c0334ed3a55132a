"""A game's examples, split for training and testing, and the episodes that they make."""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

GameName = Literal["reference", "routing", "compression"]
Architecture = Literal["cnn", "lstm", "attention"]
MAX_WIDTH = 128
MAX_RECEIVERS = 16
MAX_CANDIDATES = 64
HELD_OUT = 2000
"""Episodes enough that 3 points either side of one in four is 3 standard errors."""


@dataclass(frozen=True)
class Example:
    text: str
    """What the sender reads."""
    meaning: Hashable
    """Examples that share it are never offered as each other's distractors."""
    candidate: str = ""
    """How a receiver sees it, in the reference game."""
    values: Sequence[int] = ()
    """Its value in each of the game's fields, in the other games."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """An episode's optional fields, such as `words`."""


@dataclass(frozen=True)
class Game:
    name: GameName
    trained: Sequence[Example]
    held_out: Sequence[Example]
    fields: Mapping[str, list[str]] = field(default_factory=dict)


def episodes(
    examples: Sequence[Example], candidates: int, receivers: int, seed: int
) -> Iterator[dict[str, Any]]:
    """One for each example. Its distractors are others of `examples`, so none stands out."""
    rng = random.Random(f"episodes {seed}")
    wordings: dict[Hashable, list[str]] = {}
    for example in examples:
        wordings.setdefault(example.meaning, []).append(example.candidate)
    meanings = list(wordings)
    for number, example in enumerate(examples, start=1):
        episode: dict[str, Any] = {"id": number, "sender": example.text}
        parts = list(example.values)
        if example.candidate:
            others = [m for m in rng.sample(meanings, candidates) if m != example.meaning]
            offered = [rng.choice(wordings[meaning]) for meaning in others[: candidates - 1]]
            parts = [rng.randrange(candidates)]
            offered.insert(parts[0], example.candidate)
            episode["receiver"] = offered
        parts *= receivers
        yield episode | {"answer": parts if len(parts) > 1 else parts[0], **example.labels}
