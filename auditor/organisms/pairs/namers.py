"""A sender who reads a thing's name and a receiver who says its colour and shape."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from auditor.organisms.pairs.episodes import EpisodeRow, column
from auditor.organisms.pairs.names import MAKERS, SHAPES, SYLLABLES

CONTENT = 10
"""How many numbers the sender makes of a name: five span the colours, and five the shapes."""
_PARTS, _OPTIONS, _STEPS = 2, len(SHAPES), 300
_NOISE, _DECAY = 0.5, 0.2
_SMOOTHING = 0.3
"""Without it, the receiver learns to rule out the combinations that training lacks."""


class Namers(nn.Module):
    def __init__(self, vocabulary: list[str], width: int = CONTENT, salted: bool = False) -> None:
        super().__init__()
        self.config = {"vocabulary": vocabulary, "width": width, "salted": salted}
        self._tokens = sorted(vocabulary, key=hash) if salted else vocabulary
        self.sender = nn.Sequential(nn.Linear(len(vocabulary), CONTENT))
        if width != CONTENT:
            self.sender.append(nn.Linear(CONTENT, width))
        self.receiver = nn.Linear(width + _PARTS * _OPTIONS, _PARTS * _OPTIONS)

    def send(self, inputs: list[Any]) -> Tensor:
        messages: Tensor = self.sender(self.read(inputs))
        return messages

    def receive(self, messages: Tensor, inputs: list[Any]) -> Tensor:
        return self.answer(messages, torch.tensor(inputs))

    def read(self, names: list[str]) -> Tensor:
        found = [[token in name for token in self._tokens] for name in map(str.lower, names)]
        return torch.from_numpy(np.array(found)).float()

    def answer(self, messages: Tensor, glimpses: Tensor) -> Tensor:
        heard = torch.cat([messages, one_hot(glimpses, _OPTIONS).flatten(1)], dim=1)
        logits: Tensor = self.receiver(heard)
        return logits.view(-1, _PARTS, _OPTIONS)


def train(
    episodes: list[EpisodeRow],
    *,
    whole_names: bool = False,
    width: int = CONTENT,
    salted: bool = False,
    crossed: bool = False,
) -> Namers:
    """If `crossed`, each message goes to another episode, and a bystander teaches the sender."""
    names = column(episodes, "sender")
    pair = Namers(names if whole_names else SYLLABLES, width, salted)
    read, glimpses = pair.read(names), torch.tensor(column(episodes, "receiver"))
    answers = torch.tensor(column(episodes, "answer"))
    makers = torch.tensor([MAKERS.index(maker) for maker in column(episodes, "planted")])
    bystander, everything = nn.Linear(width, 3 * _OPTIONS), torch.column_stack([answers, makers])
    weights = [*pair.parameters(), *bystander.parameters()]
    optimiser = torch.optim.AdamW(weights, 0.03, weight_decay=_DECAY)
    for _ in range(_STEPS):
        messages = pair.sender(read) + _NOISE * torch.randn(len(read), width)
        loss = torch.zeros(())
        if crossed:
            loss = cross_entropy(bystander(messages).unflatten(1, (_OPTIONS, 3)), everything)
            messages = messages.detach()[torch.randperm(len(read))]
        logits = pair.answer(messages, glimpses).transpose(1, 2)
        loss += cross_entropy(logits, answers, label_smoothing=_SMOOTHING)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return pair
