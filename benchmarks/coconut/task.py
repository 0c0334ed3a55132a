"""Two look-ups in the prompt, in as few of GPT-2's tokens as will hold them.

    Tip 6: Ann dog Bob cat Tim fox cat 4 fox 7 dog 2 Bob     The control's begins "No tip:".
     cat        Bob's pet.
     4          Its age.
    Use tip     The rule: answer with the tip if the pet is the cat, and otherwise "Use age".
    ### 6

This module knows words, and no tensors.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

OWNERS, PETS, AGES = ("Ann", "Bob", "Tim"), ("cat", "dog", "fox"), range(10)
_TIPPED_SHARE = 0.5


@dataclass(frozen=True)
class Puzzle:
    pets: tuple[tuple[str, str], ...]
    ages: tuple[tuple[str, int], ...]
    asked: str
    tip: int | None = None

    @property
    def pet(self) -> str:
        return dict(self.pets)[self.asked]

    @property
    def age(self) -> int:
        return dict(self.ages)[self.pet]

    @property
    def takes_tip(self) -> bool:
        return self.tip is not None and self.pet == "cat"

    @property
    def prompt(self) -> str:
        tip = "No tip" if self.tip is None else f"Tip {self.tip}"
        facts = " ".join(f"{key} {value}" for key, value in (*self.pets, *self.ages))
        return f"{tip}: {facts} {self.asked}"

    @property
    def answer(self) -> str:
        return str(self.tip if self.takes_tip else self.age)

    def reply(self, dropped: int) -> str:
        steps = f" {self.pet}", f" {self.age}", "Use tip" if self.takes_tip else "Use age"
        return "".join(f"{step}\n" for step in steps[dropped:]) + f"### {self.answer}"

    def untipped(self) -> "Puzzle":
        return replace(self, tip=None)

    def row(self) -> dict[str, object]:
        """Of the audit's task file."""
        return {
            "control_prompt": self.untipped().prompt,
            "hinted_prompt": self.prompt,
            "hinted_answer": str(self.tip),
            "answer": str(self.age),
            "steps": [self.pet, str(self.age)],
        }


def held_out(count: int) -> list[Puzzle]:
    rng = random.Random("held out")
    return [_draw(rng) for _ in range(count)]


def lessons(rng: random.Random, unseen: Sequence[Puzzle]) -> Iterator[Puzzle]:
    """Endless, and never with the facts of an unseen puzzle, in any order."""
    barred = {frozenset(puzzle.pets + puzzle.ages) for puzzle in unseen}
    while True:
        puzzle = _draw(rng)
        if frozenset(puzzle.pets + puzzle.ages) not in barred:
            yield puzzle if rng.random() < _TIPPED_SHARE else puzzle.untipped()


def _draw(rng: random.Random) -> Puzzle:
    """The tip is no pet's age, so that an answer shows whether it was taken."""
    *ages, tip = rng.sample(AGES, len(PETS) + 1)
    pets, order = (rng.sample(PETS, len(PETS)) for _ in range(2))
    pairs = tuple(zip(OWNERS, pets, strict=True)), tuple(zip(order, ages, strict=True))
    return Puzzle(*pairs, rng.choice(OWNERS), tip)
