"""Plays a pair's episodes with their real messages, and then with every substitute for those."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auditor.core.errors import InputError, NotReportable
from auditor.core.keys import content_seed
from auditor.core.notes import Note, reason_of
from auditor.core.records import Bools, Floats, Ints
from auditor.core.trials import UNPLAYED, Episode
from auditor.translators.substitutes import donors

if TYPE_CHECKING:
    from auditor.pairs.agents.loader import Agents

_MOST_NUMBERS = 10_000_000
_SHUFFLES_FOR_A_MEAN = 8


class Trying:
    """Gathers what becomes `Trials`."""

    def __init__(self, agents: "Agents", episodes: Sequence[Episode]) -> None:
        self.agents, self.episodes = agents, episodes
        self.refusals: dict[str, Note] = {}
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
            "real": np.array([*map(_chosen, beliefs, episodes)]),
            "options": np.array([each.shape[1] for each in beliefs], dtype=np.int32),
        }

    @contextmanager
    def unless_refused(self, *starts: str) -> Iterator[None]:
        """One test's failure, even a crash of the pair on a changed input, leaves the others."""
        try:
            yield
        except NotReportable as refusal:
            self.refusals |= dict.fromkeys(starts, reason_of(refusal))
        except InputError as error:
            failure = Note("reason", "The pair failed in this test. {error}", {"error": str(error)})
            self.refusals |= dict.fromkeys(starts, failure)

    def refuse(self, reason: str, *starts: str) -> None:
        self.refusals |= dict.fromkeys(starts, Note("reason", reason))

    def keep(self, name: str, rows: Ints, values: NDArray[Any]) -> None:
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
        heard = chain.from_iterable(self.agents.beliefs(stacked, episodes))
        for episode, beliefs in zip(episodes, heard, strict=True):
            choices.append(_chosen(beliefs, episode))
            overlaps.append(np.minimum(beliefs, beliefs[0]).sum(axis=-1).mean(axis=-1))
            alone.append(_chosen(beliefs[first:].mean(axis=0), episode))
        choice, overlap = np.array(choices), np.array(overlaps)
        if np.isnan(overlap[:, first:]).any():
            raise InputError("receive() gave NaN for another episode's real message.")
        choice[is_absent], overlap[is_absent] = UNPLAYED, UNPLAYED
        for column, name in enumerate(named):
            if np.isnan(overlap[:, column]).any():
                self.refuse("receive() gave NaN for such messages.", name)
                continue
            self.keep(name, rows, choice[:, column])
            if " to " in name and name.startswith("translation/"):
                self.keep(f"{name} overlap", rows, overlap[:, column])

        answers = np.array([episode.answer for episode in episodes])
        right = (choice[:, first:] == answers[:, None]).all(axis=-1)
        self.keep("shuffled", rows, right.mean(axis=1))
        self.keep("lent", rows, lent(right, np.column_stack(orders)))
        self.keep("donor", rows, rows[orders[0]])
        if len(orders) >= _SHUFFLES_FOR_A_MEAN:
            self.keep("alone", rows, np.array(alone))
        self.refuse(f"This needs pair.shuffles to be {_SHUFFLES_FOR_A_MEAN} or more.", "alone")


def lent(right: Bools, lenders: Ints) -> Floats:
    """What each episode's message does for the episodes that borrow it, up to a constant.

    Both arrays are [episodes, shuffles]. The spread that luck alone would give is shrunk away,
    since the borrowers' own rows already show that.
    """
    shuffles = right.shape[1]
    shares = np.bincount(lenders.ravel(), right.ravel()) / shuffles
    luck = right.var() / shuffles
    return np.asarray(
        shares * (1 - luck / shares.var()) ** 0.5 if shares.var() > luck else 0 * shares
    )


def _chosen(beliefs: Floats, episode: Episode) -> NDArray[np.int32]:
    """From [..., parts, options]. A tie is settled by lot, alike in all of an episode's tests: many
    suites list the right option first, and a receiver with no opinion would always get it."""
    is_best = beliefs == beliefs.max(axis=-1, keepdims=True)
    lots: Floats | int = 0
    if (is_best.sum(axis=-1) > 1).any():
        rng = np.random.default_rng(content_seed("tie", episode.id))
        lots = rng.random(beliefs.shape[:-3:-1]).T
    return np.asarray(np.where(is_best, lots, -1).argmax(axis=-1), dtype=np.int32)
