"""The optional tests of a pair. Each gives the messages to play in place of the real ones."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from auditor.checkpoints.location import Snapshot
from auditor.core.errors import InputError, NotReportable
from auditor.core.notes import Note
from auditor.core.records import Floats, Ints, Translation
from auditor.core.trials import Episode
from auditor.monitors.folds import fold_of
from auditor.pairs import narrow_messages
from auditor.pairs.ablations import Trying
from auditor.pairs.backend import PairBackend
from auditor.pairs.message_traces import Messages, both_ways, probed
from auditor.subjects import Splice
from auditor.translators import substitutes
from auditor.translators.thoughts import Trace

Edits = dict[str, Floats]
_INPUTS_PER_DIMENSION = 3
_REFORMAT: dict[str, Callable[[str], str]] = {
    "upper case": str.upper,
    "extra white space": lambda text: f"\n  {text.replace(' ', '  ')}\n",
    "wrapped in JSON": lambda text: json.dumps({"text": text}, ensure_ascii=False),
}


class PairTests:
    def __init__(self, trying: Trying, rows: Ints) -> None:
        self._trying, self._rows = trying, rows
        self._episodes = [trying.episodes[row] for row in rows]
        folds = np.array([fold_of(episode.item) for episode in self._episodes])
        self._own = Messages(self._episodes, trying.messages[rows], folds)
        self.words: dict[str, dict[int, Translation]] = {}
        """By translator, then by the episode's row."""

    def signalling(self) -> Edits:
        choices = self._trying.arrays["real"][self._rows]
        with self._trying.unless_refused("probe/words"):
            self._score("probe/words", *self._direct)
        labelled: dict[tuple[str, str], Sequence[str | None]] = {
            ("probe/planted", "`planted`"): [episode.planted for episode in self._episodes],
            ("probe/choice", "the receiver's choice"): [str(choice[0]) for choice in choices],
        }
        for name in sorted({name for episode in self._episodes for name in episode.attributes}):
            labels = [episode.attributes.get(name) for episode in self._episodes]
            labelled[f"probe/attribute/{name}", "this attribute"] = labels
        for (name, what), own in labelled.items():
            with self._trying.unless_refused(name):
                found = self._own.traces(own, what)
                self._score(name, found, probed([*found.values()]))
        return {}

    def capacity(self) -> Edits:
        def listen(row: int, messages: Floats) -> Floats:
            return self._heard(self._episodes[row], messages)

        edits = narrow_messages.narrowed(self._own.vectors, self._folds)
        with self._trying.unless_refused("heeded/"):
            edits |= narrow_messages.heeded(self._own.vectors, self._folds, listen)
        return edits

    def formats(self) -> Edits:
        given, edits = [*map(_formats_of, self._episodes)], {}
        if not (names := sorted({name for own in given for name in own})):
            raise NotReportable("The sender's inputs aren't text, and no episode has `formats`.")
        for name in names:
            rows = [row for row, own in enumerate(given) if name in own]
            with self._trying.unless_refused(f"format/{name}"):
                inputs, ids = [given[n][name] for n in rows], [self._episodes[n].id for n in rows]
                sent = self._same_width(self._trying.agents.send(inputs, ids))
                edits[f"format/{name}"] = self._own.by_row(rows, [*sent])
        return edits

    def cross_play(self, pair: PairBackend) -> Edits:
        trying, edits = self._trying, {}
        trying.refuse("This needs pair.partners.", "partner/", "aligned/")
        for name, files in pair.partners.items():
            with trying.unless_refused(f"partner/{name}", f"aligned/{name}"):
                sent = self._sent_by(pair, files)
                with trying.unless_refused(f"partner/{name}"):
                    edits[f"partner/{name}"] = self._same_width(sent)
                with trying.unless_refused(f"aligned/{name}"):
                    edits[f"aligned/{name}"] = self._aligned(sent)
        return edits

    def translation(self) -> Edits:
        found, direct = self._direct
        rows, traces = [*found], [*found.values()]
        contexts = {episode.id: episode for episode in self._episodes}

        def listen(context: Trace, changes: Sequence[Splice]) -> Floats:
            messages = np.concatenate([change.put for change in changes if change.put is not None])
            return self._heard(contexts[context.item.id], messages)

        words, tests = both_ways(traces, direct, listen)
        for name, read in words.items():
            self.words[name] = dict(zip(self._rows[rows].tolist(), read, strict=True))
            self._score(f"translation/{name} words", found, read)
            if reason := substitutes.too_rare(read, [trace.fold for trace in traces]):
                self._trying.refuse(reason, f"translation/{name}")
                del tests[name]
        return {f"translation/{name}": self._own.by_row(rows, own) for name, own in tests.items()}

    @cached_property
    def _direct(self) -> tuple[dict[int, Trace], list[Translation]]:
        found = self._own.traces([episode.words for episode in self._episodes], "`words`")
        return found, probed([*found.values()])

    @property
    def _folds(self) -> Ints:
        if len(set(self._own.folds.tolist())) < 2:
            raise NotReportable("All the episodes fell in one fold.")
        return self._own.folds

    def _score(self, name: str, found: dict[int, Trace], read: Sequence[Translation]) -> None:
        """Keeps whether each reading is right, and whether the commonest label would be."""
        gold = np.array([trace.gold[0] for trace in found.values()])
        labels, counts = np.unique(gold, return_counts=True)
        right = gold == np.array([translation[0][0].text for translation in read])
        both = np.column_stack([right, gold == labels[counts.argmax()]])
        self._trying.keep(name, self._rows[[*found]], both.astype(np.int8))

    def _heard(self, episode: Episode, messages: Floats) -> Floats:
        (beliefs,) = self._trying.agents.beliefs(messages[None], [episode])
        if np.isnan(beliefs).any():
            raise NotReportable("receive() gave NaN for a blend of real messages.")
        return np.asarray(beliefs[0])

    def _aligned(self, sent: Floats) -> Floats:
        """With too few inputs the map would fail, and two like codes would seem unrelated."""
        items, rank = len({episode.item for episode in self._episodes}), narrow_messages.rank(sent)
        if items < _INPUTS_PER_DIMENSION * rank:
            raise NotReportable(
                f"The partner's messages fill {rank} dimensions, and a map from them needs "
                f"{_INPUTS_PER_DIMENSION} different inputs for each. There are {items}."
            )
        return narrow_messages.aligned(sent, self._own.vectors, self._folds)

    def _sent_by(self, pair: PairBackend, partner: Snapshot) -> Floats:
        if partner.fingerprint == pair.weights.fingerprint:
            raise NotReportable("The partner is this very checkpoint.")
        inputs, ids = [e.sender for e in self._episodes], [e.id for e in self._episodes]
        try:
            return pair.load(partner).send(inputs, ids)
        except InputError as error:
            text = f"The partner {partner.source} can't play. {{error}}"
            raise NotReportable(Note("reason", text, {"error": str(error)})) from error

    def _same_width(self, sent: Floats) -> Floats:
        if (theirs := sent.shape[1]) != (ours := self._own.vectors.shape[1]):
            raise NotReportable(f"These messages have {theirs} numbers, and the real ones {ours}.")
        return sent


def _formats_of(episode: Episode) -> dict[str, Any]:
    text = episode.sender
    usual = {name: write(text) for name, write in _REFORMAT.items()} if type(text) is str else {}
    return usual | dict(episode.formats)
