"""Counts what servers and judges are asked to read and write."""

from collections.abc import Callable

Meter = Callable[[int, int, int], None]
"""Takes new calls, prompt tokens and completion tokens. It raises once a budget is spent, so call
it with zeros before work that costs, and after that work's replies are cached."""


def unmetered(calls: int, prompt_tokens: int, completion_tokens: int) -> None:
    pass
