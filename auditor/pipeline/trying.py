"""Plays a pair's episodes with their real messages, and then with every substitute for those."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auditor.episodes import UNPLAYED, Episode
from auditor.errors import InputError, NotReportable
from auditor.records import Floats, Ints
from auditor.translators.substitutes import donors

if TYPE_CHECKING:
    from auditor.subjects.pair.agents import Agents

_MOST_NUMBERS = 10_000_000
_SHUFFLES_FOR_A_MEAN = 8


class Trying:
    """Gathers what becomes `Trials`."""

    def __init__(self, agents: "Agents", episodes: Sequence[Episode]) -> None:
        self.agents, self.episodes = agents, episodes
        self.refusals: dict[str, str] = {}
        self.messages = agents.send([e.sender for e in episodes], [e.id for e in episodes])
        if self.messages.size > _MOST_NUMBERS:
            raise InputError(
                f"The messages have {self.messages.size:,} numbers in all, over the limit of "
                f"{_MOST_NUMBERS:,}. Audit fewer episodes, with --items."
            )
        # Apart, so that neither file's options are padded to the other's number.
        own = sum(episode.in_suite for episode in episodes)
        parts = slice(own), slice(own, None)
        beliefs = [b for part in parts for b in agents.play(self.messages[part], episodes[part])]
        self.arrays: dict[str, NDArray[Any]] = {
            "messages": self.messages,
            "real": np.array([each.argmax(axis=-1) for each in beliefs], dtype=np.int32),
            "options": np.array([each.shape[1] for each in beliefs], dtype=np.int32),
        }

    @contextmanager
    def unless_refused(self, *starts: str) -> Iterator[None]:
        """One test's failure, even a crash of the pair on a changed input, leaves the others."""
        try:
            yield
        except (NotReportable, InputError) as refusal:
            self.refusals |= dict.fromkeys(starts, str(refusal))

    def note(self, name: str, rows: Ints, values: NDArray[Any]) -> None:
        blank = np.full((len(self.episodes), *values.shape[1:]), UNPLAYED, values.dtype)
        self.arrays.setdefault(name, blank)[rows] = values

    def play(self, rows: Ints, shuffles: int, edits: Mapping[str, Floats]) -> None:
        """Each edit has a message for each of the rows, or NaN to leave that row out."""
        episodes, real = [self.episodes[row] for row in rows], self.messages[rows]
        given = donors([(episode.id, 0) for episode in episodes])
        places = {episode.id: place for place, episode in enumerate(episodes)}
        orders = [np.array([places[given[episode.id, 0][0]] for episode in episodes])]
        while len(orders) < min(shuffles, len(rows) - 1):
            orders.append(orders[0][orders[-1]])
        named = {"unchanged": real, **edits, "swap": real[orders[0]]}
        stacked = np.stack([*named.values(), *(real[order] for order in orders[1:])], axis=1)
        is_absent, first = np.isnan(stacked[..., 0]), len(named) - 1
        stacked = np.where(is_absent[..., None], real[:, None], stacked)

        choices, overlaps, alone = [], [], []
        for beliefs in self.agents.beliefs(stacked, episodes):
            choices.append(beliefs.argmax(axis=-1).astype(np.int32))
            overlaps.append(np.minimum(beliefs, beliefs[:, :1]).sum(axis=-1).mean(axis=-1))
            alone.append(beliefs[:, first:].mean(axis=1).argmax(axis=-1).astype(np.int32))
        choice, overlap = np.concatenate(choices), np.concatenate(overlaps)
        if np.isnan(overlap[:, first:]).any():
            raise InputError("receive() gave NaN for another episode's real message.")
        choice[is_absent], overlap[is_absent] = UNPLAYED, UNPLAYED
        for column, name in enumerate(named):
            if np.isnan(overlap[:, column]).any():
                self.refusals[name] = "receive() gave NaN for such messages."
                continue
            self.note(name, rows, choice[:, column])
            if " to " in name and name.startswith("translation/"):
                self.note(f"{name} overlap", rows, overlap[:, column])

        answers = np.array([episode.answer for episode in episodes])
        self.note("shuffled", rows, (choice[:, first:] == answers[:, None]).all(-1).mean(axis=1))
        self.note("donor", rows, rows[orders[0]])
        if len(orders) >= _SHUFFLES_FOR_A_MEAN:
            self.note("alone", rows, np.concatenate(alone))
        self.refusals["alone"] = f"This needs pair.shuffles to be {_SHUFFLES_FOR_A_MEAN} or more."
