"""What a contest is made of: entries, the turns that they take, and the targets set on those."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


class Missing(Exception):
    """A peer isn't installed."""


@dataclass(frozen=True)
class Setting:
    model: str
    device: str
    folder: Path
    """For made-up models. It is deleted afterwards."""
    dtype: str = "float32"


@dataclass(frozen=True)
class Entry:
    ready: str
    """`module:function`, a context manager that takes `arguments` and gives what does a task."""
    task: Any
    warm_up: Any = None
    arguments: tuple[Any, ...] = ()
    flops: float | None = None
    device: str = "cpu"
    dtype: str = "float32"
    """Whose multiply rate its `flops` are set against."""
    preloaded: bool = False
    """Whether to start from a process that has imported torch and transformers, to save time."""


@dataclass(frozen=True)
class Turn:
    seconds: float
    megabytes: float
    result: Any = None
    warm_up: Any = None
    """The result of the warm-up."""
    share: float | None = None
    """Of the machine's multiply rate."""


@dataclass(frozen=True)
class Target:
    name: str
    work: str
    target: float
    ratio: Callable[..., float]
    """Of one repeat's turns: ours, and the fastest peer's if there are peers."""
    peers: tuple[str, ...] = ()
    bound: Literal["at least", "above", "at most"] = "at least"
    ours: str = "ours"


@dataclass(frozen=True)
class Contest:
    entries: Mapping[str, Entry]
    targets: Sequence[Target]
    fault: Callable[[Turn, Turn], str | None] = lambda ours, other: None
    """Why a contender's turn, which may be ours itself, was not the work that was set."""


def speed_up(ours: Turn, peer: Turn) -> float:
    return peer.seconds / ours.seconds


def median_seconds(turns: Sequence[Turn]) -> float:
    return statistics.median(turn.seconds for turn in turns)
