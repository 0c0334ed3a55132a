"""A step that comes again in one file: has a resumed run rewritten it, or has it more rows?

A run that resumes goes back to a step, and writes it whole again. Shards and shuffled rows go back
too, but to the first step and with other items, or with only a few rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from auditor.sources.extents import Block

_LEAST_ROWS = 8
"""A smaller block is too easily a piece of a shuffled file."""


class Attempt(NamedTuple):
    number: int
    blocks: list[Block]


def last_attempts(
    blocks: Sequence[Block], items: Callable[[Block], list[str]]
) -> dict[int, Attempt]:
    """By step. `blocks` are in the file's order, and `items` gives each row's in one of them."""
    last: dict[int, Attempt] = {}
    pooled: dict[int, Attempt] = {}
    follows: dict[int, int] = {}
    stepped = [(block.step, block) for block in blocks if block.step is not None]
    returns: list[bool] = []
    previous, is_resumed = -1, None
    for step, block in stepped:
        pooled.setdefault(step, Attempt(1, [])).blocks.append(block)
        if step < previous:
            is_resumed = None
        if step not in last:
            last[step], follows[step] = Attempt(1, [block]), previous
        else:
            if is_resumed is None:
                usual = last.get(follows[step]) if follows[step] < step else None
                is_resumed = _rewrites(block, last[step], usual, block is stepped[-1][1], items)
                returns.append(is_resumed)
            if is_resumed:
                last[step] = Attempt(last[step].number + 1, [block])
            else:
                last[step].blocks.append(block)
        previous = step
    # Among many returns that aren't a resumed run's, a few look like one by chance.
    return last if sum(returns) * 2 >= len(returns) else pooled


def _rewrites(
    block: Block,
    earlier: Attempt,
    usual: Attempt | None,
    is_open: bool,
    items: Callable[[Block], list[str]],
) -> bool:
    """`usual` is the step before, and `is_open` whether the file ends with this block."""
    if len(earlier.blocks) > 1 or (before := earlier.blocks[0]).rows < _LEAST_ROWS:
        return False
    if block.rows * 2 <= before.rows:
        return is_open and items(block) == items(before)[: block.rows]
    if usual and before.rows * 1.5 > sum(own.rows for own in usual.blocks):
        return True  # The step was already whole. A resumed run may deal out other items.
    own = set(items(block))
    return len(own.intersection(items(before))) * 2 > len(own)
