"""A step that comes again in one file: has a resumed run rewritten it, or has it more rows?

A run that resumes goes back to a step, writes it whole again, and goes on to the next. Shards and
shuffled rows go back too, but with other items, with only a few rows, or to jump forward again.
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
    """By step, without the steps that a resumed run has left behind and not yet written again.

    `blocks` are in the file's order, and `items` gives each row's in one of them.
    """
    last: dict[int, Attempt] = {}
    follows: dict[int, int] = {}
    left = set[int]()
    stepped = [(block.step, block) for block in blocks if block.step is not None]
    returns: list[bool] = []
    previous, is_resumed = -1, None
    for n, (step, block) in enumerate(stepped):
        if step < previous:
            is_resumed = None
        if step not in last:
            last[step], follows[step] = Attempt(1, [block]), previous
        else:
            if is_resumed is None:
                usual = last.get(follows[step]) if follows[step] < step else None
                after = stepped[n + 1][0] if n + 1 < len(stepped) else None
                is_resumed = _rewrites(block, last[step], usual, after is None, items)
                if is_resumed and after is not None:
                    is_resumed = not any(step < skipped < after for skipped in last.keys() - left)
                if is_resumed:
                    left |= {later for later in last if later > step}
                returns.append(is_resumed)
            if is_resumed or step in left:
                last[step] = Attempt(last[step].number + 1, [block])
            else:
                last[step].blocks.append(block)
        left.discard(previous := step)
    # Among many returns that aren't a resumed run's, a few look like one by chance.
    if sum(returns) * 2 < len(returns):
        return pooled(blocks)
    return {step: attempt for step, attempt in last.items() if step not in left}


def pooled(blocks: Sequence[Block]) -> dict[int, Attempt]:
    steps: dict[int, Attempt] = {}
    for block in blocks:
        if block.step is not None:
            steps.setdefault(block.step, Attempt(1, [])).blocks.append(block)
    return steps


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
    if usual:
        whole = sum(own.rows for own in usual.blocks)
        if before.rows * 1.5 > whole:
            return True  # The step was already whole. A resumed run may deal out other items.
        if before.rows + block.rows == whole or (usual.blocks[1:] and block.rows * 1.5 <= whole):
            return False  # It comes in pieces, as the step before did.
    own = set(items(block))
    return len(own.intersection(items(before))) * 2 > len(own)
