"""Draws distinct items from a generator, so that item i doesn't depend on how many are drawn."""

from collections.abc import Callable
from functools import cache
from itertools import count

from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.plugins import SuiteSpec
from auditor.core.records import Item
from auditor.suites import checks

_MOST_REPEATS = 1000
_DRAWS_IN_IDENTITY = 16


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
    if sample[0] != checks.made_item(lambda: draw(0), spec.kind, owner):
        raise InputError(
            f"{owner} made different items from one seed. Draw only from the generator that "
            "`make` is given."
        )
    # A repeated question would count twice, and could be in both a training and a test fold.
    found: dict[str, Item] = {}
    attempts, repeats = count(), 0
    while len(found) < wanted:
        made = checked(next(attempts))
        repeats = repeats + 1 if made.id in found else 0
        found.setdefault(made.id, made)
        if repeats > _MOST_REPEATS:
            raise InputError(
                f"{owner} has about {len(found):,} distinct items at this difficulty. "
                "Ask for fewer, or raise the difficulty."
            )
    return list(found.values()), content_key(list(map(vars, sample)))
