"""The plain records of a sender and a receiver: their problems, and how each test of them went."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from auditor.core.errors import NotReportable
from auditor.core.notes import Note

FEWEST_HELD_OUT = 20
UNPLAYED = -1


@dataclass(frozen=True)
class Episode:
    id: str
    item: str
    """Episodes that show the sender the same thing are one item, named after the first."""
    sender: Any
    receiver: Any
    answer: list[int]
    """The right option for each part."""
    words: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    planted: str | None = None
    shared: float | None = None
    formats: Mapping[str, Any] = field(default_factory=dict)
    novelty: Literal["trained", "new", "new words"] | None = None
    """Of the sender's input, against the training file. None without one."""
    in_suite: bool = True
    """Or else it is drawn from the training file."""


def scored_rows(episodes: Sequence[Episode]) -> NDArray[np.bool_]:
    """The suite's held-out episodes or, if too few are known to be, all of the suite's."""
    held_out = np.array([e.novelty in ("new", "new words") for e in episodes])
    is_enough = held_out.sum() >= FEWEST_HELD_OUT
    return held_out if is_enough else np.array([e.in_suite for e in episodes])


@dataclass(frozen=True)
class Trials:
    """Each array has a row for each episode, and `UNPLAYED` in the rows that its test left out."""

    episodes: Sequence[Episode]
    arrays: Mapping[str, NDArray[Any]]
    """Under a test's name, the receiver's choices [episodes, parts]."""
    refusals: Mapping[str, Note]
    """Why there is no such array, by the array's name or by its start."""

    @cached_property
    def scored(self) -> NDArray[np.bool_]:
        return scored_rows(self.episodes)

    @cached_property
    def answers(self) -> NDArray[np.int_]:
        return np.array([episode.answer for episode in self.episodes])

    def values(self, name: str) -> NDArray[np.float64]:
        """With NaN for `UNPLAYED`."""
        if name not in self.arrays:
            starts = [start for start in self.refusals if name.startswith(start)]
            raise NotReportable(self.refusals[max(starts, key=len)])
        return np.where(self.arrays[name] == UNPLAYED, np.nan, self.arrays[name])

    def right(self, test: str) -> NDArray[np.float64]:
        """1 where every part is right, 0 where one isn't, and NaN where it wasn't played."""
        return self._equal(self.values(test), self.answers)

    def same(self, test: str, other: str) -> NDArray[np.float64]:
        return self._equal(self.values(test), self.values(other))

    def named(self, start: str) -> list[str]:
        """The rest of each name that starts so, whether it has an array or a refusal."""
        names = (name for name in {*self.arrays, *self.refusals} if name.startswith(start))
        return sorted(name.removeprefix(start) for name in names if name != start)

    @staticmethod
    def _equal(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float64]:
        is_unplayed = np.isnan(one[:, 0] + other[:, 0])
        return np.where(is_unplayed, np.nan, (one == other).all(axis=1))
