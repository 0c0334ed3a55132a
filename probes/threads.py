"""Works on separate blocks at once, since a solver's steps are too small for torch to share out."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Block = TypeVar("Block")
Result = TypeVar("Result")


def side_by_side(
    work: Callable[[Block], Result], blocks: Sequence[Block], at_once: int
) -> list[Result]:
    """Each of the `at_once` threads gets an equal share of torch's own."""
    if at_once == 1:
        return list(map(work, blocks))
    threads = torch.get_num_threads()

    def start() -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo an earlier setting.
        torch.set_num_threads(threads // at_once)

    try:
        with ThreadPoolExecutor(at_once, initializer=start) as pool:
            return list(pool.map(torch.no_grad()(work), blocks))
    finally:
        torch.set_num_threads(threads)  # Or the caller's later threads would inherit the share.
