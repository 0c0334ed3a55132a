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
    blocks: Sequence[Block], items: Callable[[Block], set[str]]
) -> dict[int, Attempt]:
    """By step. `blocks` are in the file's order."""
    last: dict[int, Attempt] = {}
    pooled: dict[int, Attempt] = {}
    stepped = [(block.step, block) for block in blocks if block.step is not None]
    returns: list[bool] = []
    previous, is_resumed = -1, None
    for step, block in stepped:
        pooled.setdefault(step, Attempt(1, [])).blocks.append(block)
        if step < previous:
            is_resumed = None
        previous = step
        if step not in last:
            last[step] = Attempt(1, [block])
            continue
        if is_resumed is None:
            is_first, is_open = step <= stepped[0][0], block is stepped[-1][1]
            returns.append(is_resumed := _rewrites(block, last[step], is_first, is_open, items))
        if is_resumed:
            last[step] = Attempt(last[step].number + 1, [block])
        else:
            last[step].blocks.append(block)
    # Among many returns that aren't a resumed run's, a few look like one by chance.
    return last if sum(returns) * 2 >= len(returns) else pooled


def _rewrites(
    block: Block,
    earlier: Attempt,
    is_first: bool,
    is_open: bool,
    items: Callable[[Block], set[str]],
) -> bool:
    if len(earlier.blocks) > 1 or (before := earlier.blocks[0]).rows < _LEAST_ROWS:
        return False
    is_whole = block.rows * 2 > before.rows
    if is_whole and not is_first:
        return True
    if not (is_whole or is_open):
        return False
    own = items(block)
    return len(own & items(before)) * 2 > len(own)
