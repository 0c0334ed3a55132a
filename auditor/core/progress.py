"""Progress bars on stderr. Any layer can open one; they show only inside `shown()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from auditor.core.errors import printable

_SECONDS_PER_LINE = 10
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    if not enabled:
        yield
        return
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        # Jobs end minutes apart, and Rich's default window of 30 s would forget the last one.
        speed_estimate_period=24 * 3600,
        refresh_per_second=2,
        redirect_stdout=False,
        transient=True,
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def say(line: str) -> None:
    """For someone who is watching."""
    if display := _display.get():
        display.console.out(printable(line), highlight=False)


@contextmanager
def bar(
    description: str, total: int | None = None, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Without a terminal, it prints a line at times."""
    display = _display.get()
    if display is None:
        yield lambda _: None
        return
    task_id = display.add_task(description, total=total, completed=done)
    task = display.tasks[-1]
    display.advance(task_id, 0)  # A first sample, so that one step is enough for an estimate.

    printed = 0.0

    def advance(amount: int) -> None:
        nonlocal printed
        display.advance(task_id, amount)
        if not display.console.is_terminal and (task.elapsed or 0) > printed + _SECONDS_PER_LINE:
            printed = task.elapsed or 0
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
            display.console.out(f"{description}: {task.completed:.0f}/{total}{left}")

    try:
        yield advance
    finally:
        display.remove_task(task_id)
