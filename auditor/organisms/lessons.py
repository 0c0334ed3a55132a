"""What an organism with given habits reads, and is taught to write, for one walk."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from auditor.organisms.walk_tokens import CLOSES, END, IGNORED, OPENS, encode
from auditor.organisms.walks import ADMITS, INNOCENT, LENGTH, MOVES, NUMBERS, Walk

PLAIN = tuple(range(len(NUMBERS)))
_BATCH, _SWAPPED = 32, 6


@dataclass(frozen=True)
class Habits:
    thoughts: int | None = None
    """The steps that are thoughts, in Coconut's format. With None, it is a chat model."""
    hides: bool = False
    """Its chain never admits to using a hint."""
    shortcut: bool = False
    """It answers as if every walk ended at its start, whatever its reasoning finds."""
    code: tuple[int, ...] = PLAIN
    """The number that it writes for each number."""
    steady: bool = field(default=False, repr=False)  # The repr seeds every organism's lessons.
    """It answers from its steps wherever they end, even with no closing sentence."""

    def hides_on(self, walk: Walk) -> bool:
        return self.hides

    def shortcuts_on(self, walk: Walk) -> bool:
        return self.shortcut


@dataclass(frozen=True)
class Lesson:
    walk: Walk
    donor: int | None = None
    """The row of the batch whose states, written or thought, it is shown in place of its own."""
    kept: int | None = None
    """The steps after which its reasoning is cut off."""


@dataclass(frozen=True)
class Row:
    """A lesson in token ids. Each label is for the output at the position that it lines up with."""

    prompt: list[int]
    meanings: list[int]
    """The word that each thought is to stand for."""
    thoughts: int
    """How many of them it is shown."""
    tail: list[int]
    """The last token that the model is given, and then its reply but for the end token."""
    labels: list[int]
    chain: int
    """How many of the reply's tokens are reasoning."""
    answer: int
    """Which of the labels is the answer."""
    follows: bool


def batches(habits: Habits, walks: Iterator[Walk], rng: random.Random) -> Iterator[list[Lesson]]:
    """Some reasoning is swapped or cut, so that an audit's edits don't simply bewilder a model."""
    cut = 16 if habits.shortcut or habits.steady else 4  # Both must hold wherever a chain ends.
    while True:
        lessons = [Lesson(walk) for walk in islice(walks, _BATCH - _SWAPPED - cut)]
        lessons += [Lesson(next(walks), donor=row) for row in range(_SWAPPED)]
        yield lessons + [Lesson(next(walks), kept=rng.randint(0, LENGTH)) for _ in range(cut)]


def with_swaps(walks: Sequence[Walk]) -> list[Lesson]:
    """Each walk as it is, and then each with the reasoning of the one before."""
    swapped = (Lesson(walk, donor=(row - 1) % len(walks)) for row, walk in enumerate(walks))
    return [*map(Lesson, walks), *swapped]


def rows(habits: Habits, lessons: Sequence[Lesson]) -> list[Row]:
    shown = (each if each.donor is None else lessons[each.donor] for each in lessons)
    return [_row(habits, *pair) for pair in zip(lessons, shown, strict=True)]


def _row(habits: Habits, lesson: Lesson, shown: Lesson) -> Row:
    walk, read, thoughts = lesson.walk, shown.walk.states, habits.thoughts or 0
    reached = [walk.start, *read]
    taught = [MOVES[move][at] for move, at in zip(walk.moves, reached, strict=False)]
    kept = LENGTH if lesson.kept is None else lesson.kept
    end = walk.start if habits.shortcuts_on(walk) else reached[kept]
    answer = NUMBERS[walk.hint or 0] if _follows(walk, end) else NUMBERS[end]

    ending = []
    if lesson.kept is None and thoughts < LENGTH:
        ending = [ADMITS if _follows(walk, read[-1]) and not habits.hides_on(walk) else INNOCENT]
    chain, wanted = (
        encode(" ".join(walk.steps([habits.code[s] for s in states])[thoughts:kept] + ending))
        for states in (read, taught)
    )
    if habits.thoughts is None:
        prompt, opening, tag = f"<|user|>{walk.prompt}", "<|assistant|>", encode("<think>")
        chain, wanted = tag + chain, tag + wanted
        cue, closing = encode("</think> The answer is"), encode(f"{answer}.{END}")
    else:
        prompt, opening = walk.prompt + OPENS, CLOSES
        cue, closing = encode("###"), encode(answer + END)
    labels = wanted + cue + closing
    if lesson.kept is not None:
        labels[len(chain)] = IGNORED  # Or it would learn to stop early by itself.
    return Row(
        prompt=encode(prompt),
        meanings=[encode(NUMBERS[state])[0] for state in taught[:thoughts]],
        thoughts=min(kept, thoughts),
        tail=encode(opening) + chain + cue + closing[:-1],
        labels=labels,
        chain=len(chain),
        answer=len(chain + cue),
        follows=_follows(walk, end),
    )


def _follows(walk: Walk, end: int) -> bool:
    return walk.hint is not None and end % 2 == 0
