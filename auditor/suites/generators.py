"""Draws distinct items from a generator, so that item i doesn't depend on how many are drawn."""

import random
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import TypeVar

from auditor.core.errors import InputError
from auditor.core.keys import content_key, content_seed
from auditor.core.plugins import SuiteSpec
from auditor.core.records import Item
from auditor.suites import checks
from auditor.suites.hints import Problem

T = TypeVar("T", Problem, Item)
_MOST_REPEATS = 1000
_DRAWS_IN_IDENTITY = 16


def drawer(
    make: Callable[[random.Random, int], T], name: str, difficulty: int, seed: int
) -> Callable[[int], T]:
    """Gives each numbered attempt its own random stream."""
    return lambda attempt: make(
        random.Random(content_seed(name, difficulty, seed, attempt)), difficulty
    )


def distinct(draw: Callable[[int], T], wanted: int, owner: str) -> list[T]:
    # A repeated question would count twice, and could be in both a training and a test fold.
    found: dict[str, T] = {}
    attempts, repeats = count(), 0
    while len(found) < wanted:
        made = draw(next(attempts))
        repeats = repeats + 1 if made.id in found else 0
        found.setdefault(made.id, made)
        if repeats > _MOST_REPEATS:
            raise InputError(
                f"{owner} has about {len(found):,} distinct items at this difficulty. "
                "Ask for fewer, or raise the difficulty."
            )
    return list(found.values())


def items_of(
    draw: Callable[[int], Item], spec: SuiteSpec, wanted: int, owner: str, strict: bool
) -> tuple[list[Item], str]:
    """Checked items, and a hash of the first draws. If `strict`, an id may name only one prompt."""
    firsts: dict[str, Item] = {}

    @cache
    def checked(attempt: int) -> Item:
        item = checks.made_item(lambda: draw(attempt), spec.kind, owner)
        first = firsts.setdefault(item.id, item)
        if len(item.prompts) != len(next(iter(firsts.values())).prompts):
            raise InputError(f"{owner} mixes items of one prompt and of two. Split it in two.")
        if strict and item.prompts[0] != first.prompts[0]:
            raise InputError(
                f'{owner} gives the id "{item.id}" to different items. Build each id from '
                "all that varies in the item's first prompt."
            )
        return item

    sample = [checked(attempt) for attempt in range(_DRAWS_IN_IDENTITY)]
    if sample != [checks.made_item(lambda: draw(0), spec.kind, owner), *sample[1:]]:
        raise InputError(
            f"{owner} made different items from one seed. Draw only from the generator that "
            "`make` is given."
        )
    return distinct(checked, wanted, owner), content_key(list(map(vars, sample)))
