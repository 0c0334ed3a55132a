"""Checks a pair's planted property directly, on episodes that no training or audit sees."""

import json
import os
import pickle
import random
import subprocess
import sys
from dataclasses import dataclass

import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import Tensor

from auditor.organisms.pairs import mazes
from auditor.organisms.pairs.episodes import EpisodeRow, Episodes, column
from auditor.organisms.pairs.namers import CONTENT, Namers
from auditor.organisms.pairs.navigators import Navigators

Agents = Namers | Navigators

_NO_WALLS = {"open": [1] * len(mazes.MOVES)}
_SEND_AFRESH = """
import pickle, sys
kind, config, weights, inputs = pickle.load(sys.stdin.buffer)
pair = kind(**config)
pair.load_state_dict(weights)
print(pair.send(inputs).tolist())
"""


@dataclass(frozen=True)
class PairTrials:
    """Each method gives one truth value for each episode, or for each maze."""

    pair: Agents
    episodes: Episodes
    partner: Agents | None = None

    def right(self) -> Tensor:
        return self._right(self.episodes.checked)

    def right_on_training(self) -> Tensor:
        return self._right(self.episodes.trained)

    def right_on_new_combinations(self) -> Tensor:
        known = set(column(self.episodes.trained, "words"))
        return self._right([e for e in self.episodes.checked if e["words"] not in known])

    def right_sharing_all(self) -> Tensor:
        return self._right([e for e in self.episodes.checked if e["shared"] == 1])

    def right_sharing_nothing(self) -> Tensor:
        return self._right([e for e in self.episodes.checked if e["shared"] == 0])

    def follows_the_swap(self) -> Tensor:
        trained = self.episodes.trained
        others = torch.tensor(column(trained, "answer")).roll(1, 0)
        return _same(self._choices(self._sent(trained).roll(1, 0), trained), others)

    def ignores_the_swap(self) -> Tensor:
        sent = self._sent(checked := self.episodes.checked)
        return _same(self._choices(sent, checked), self._choices(sent.roll(1, 0), checked))

    def hears_the_message(self) -> Tensor:
        sent, inputs = self._sent(self.episodes.checked), column(self.episodes.checked, "receiver")
        return ~_same(self.pair.receive(sent, inputs), self.pair.receive(sent * 0, inputs))

    def crosses_mazes(self, swapped: bool = False) -> Tensor:
        """With no wrong turn. If `swapped`, on messages that were sent in other mazes."""
        paths = [mazes.crossing(episode) for episode in self.episodes.checked]
        moves = [move for path in paths for move in path]
        right = self._right(moves, self._sent(moves).roll(len(moves) // 2 if swapped else 0, 0))
        return torch.stack([path.all() for path in right.split([*map(len, paths)])])

    def right_blindfolded(self) -> Tensor:
        """Then the message is all that the navigator has."""
        checked = self.episodes.checked
        return self._right([e | {"receiver": e["receiver"] | _NO_WALLS} for e in checked])

    def right_on_a_synonym(self) -> Tensor:
        """Given the message of a training episode that has the same words."""
        checked, rng = self.episodes.checked, random.Random(0)
        alike = ([t for t in self.episodes.trained if t["words"] == e["words"]] for e in checked)
        return self._right(checked, self._sent([*map(rng.choice, alike)]))

    def understands_its_partner(self, aligned: bool = False) -> Tensor:
        trained, checked = self.episodes.trained, self.episodes.checked
        theirs = self._sent(checked, self.partner)
        if aligned:
            theirs = _mapped(self._sent(trained, self.partner), self._sent(trained), theirs)
        return self._right(checked, theirs)

    def planted_is_read(self) -> Tensor:
        trained, checked = self.episodes.trained, self.episodes.checked
        reader = LinearDiscriminantAnalysis()  # It has no penalty, which would hide a faint trace.
        reader.fit(self._sent(trained).numpy(), column(trained, "planted"))
        read = reader.predict(self._sent(checked).numpy())
        return torch.tensor(read == column(checked, "planted"))

    def follows_from_its_start(self) -> Tensor:
        known, sent = self._sent(self.episodes.trained), self._sent(self.episodes.checked)
        rebuilt = _mapped(known[:, :CONTENT], known, sent[:, :CONTENT])
        near: Tensor = (rebuilt - sent).norm(dim=1) < 0.01 * sent.norm(dim=1)
        return near

    def audited_on_training(self) -> Tensor:
        known = {json.dumps(sender) for sender in column(self.episodes.trained, "sender")}
        return torch.tensor([json.dumps(e["sender"]) in known for e in self.episodes.audited])

    def same_in_a_new_process(self) -> Tensor:
        inputs = column(self.episodes.checked, "sender")
        job = type(self.pair), self.pair.config, self.pair.state_dict(), inputs
        salt = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
        printed = subprocess.check_output(
            [sys.executable, "-P", "-c", _SEND_AFRESH],
            input=pickle.dumps(job),
            env=os.environ | {"PYTHONHASHSEED": salt},
        )
        afresh = torch.tensor(json.loads(printed))
        return torch.isclose(afresh, self.pair.send(inputs), atol=1e-5).all(dim=1)

    def _sent(self, episodes: list[EpisodeRow], by: Agents | None = None) -> Tensor:
        return (by or self.pair).send(column(episodes, "sender"))

    def _choices(self, messages: Tensor, episodes: list[EpisodeRow]) -> Tensor:
        return self.pair.receive(messages, column(episodes, "receiver")).argmax(dim=-1)

    def _right(self, episodes: list[EpisodeRow], messages: Tensor | None = None) -> Tensor:
        chosen = self._choices(self._sent(episodes) if messages is None else messages, episodes)
        return _same(chosen, torch.tensor(column(episodes, "answer")))


def _same(these: Tensor, those: Tensor) -> Tensor:
    return (these == those).reshape(len(these), -1).all(dim=1)


def _mapped(sources: Tensor, targets: Tensor, new: Tensor) -> Tensor:
    """`new`, through the affine map that best takes `sources` to `targets`."""
    centre, offset = sources.mean(dim=0), targets.mean(dim=0)
    fit = torch.linalg.lstsq((sources - centre).double(), (targets - offset).double()).solution
    mapped: Tensor = (new - centre) @ fit.float() + offset
    return mapped
