"""An observer who sees the maze and a navigator who moves in it, each trained on its own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from auditor.organisms.pairs.episodes import EpisodeRow, column
from auditor.organisms.pairs.mazes import MOVES, slopes

_WIDTH, _HIDDEN, _STEPS = 3, 32, 400
_SPREAD = 0.5
"""Of the observer's policy. Once it is trained, it sends the mean."""
_TRIES = 5
"""About one run in ten settles on a single message for two moves, and stays there."""
_NO_RADAR = [0] * len(MOVES)


class Navigators(nn.Module):
    """The same network with a radar and without. Only its episodes differ."""

    def __init__(self) -> None:
        super().__init__()
        self.config: dict[str, Any] = {}
        self.observer = _perceptron(len(MOVES), _WIDTH).append(nn.Tanh())
        self.navigator = _perceptron(_WIDTH + 2 * len(MOVES), len(MOVES))

    def send(self, inputs: list[Any]) -> Tensor:
        messages: Tensor = self.observer(view(inputs))
        return messages

    def receive(self, messages: Tensor, inputs: list[Any]) -> Tensor:
        return self.steer(messages, senses(inputs))

    def steer(self, messages: Tensor, sensed: Tensor) -> Tensor:
        logits: Tensor = self.navigator(torch.cat([messages, sensed], dim=1))
        return logits.masked_fill(sensed[:, : len(MOVES)] == 0, -torch.inf)


def view(inputs: list[Any]) -> Tensor:
    """The search of the maze is given. What the observer learns is how to tell its result."""
    return torch.tensor([slopes(i["maze"], i["at"], i["goal"]) for i in inputs]).float()


def senses(inputs: list[Any]) -> Tensor:
    return torch.tensor([each["open"] + each.get("radar", _NO_RADAR) for each in inputs]).float()


def losses(pair: Navigators, seen: Tensor, sensed: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """REINFORCE for the observer and for the navigator. All that they share is the reward."""
    sayings = Normal(pair.observer(seen), _SPREAD, validate_args=False)
    messages = sayings.sample()
    moves = Categorical(logits=pair.steer(messages, sensed), validate_args=False)
    rewards = ((made := moves.sample()) == right).float()
    regrets = rewards.mean() - rewards
    return (
        (regrets * sayings.log_prob(messages).sum(dim=1)).mean(),
        (regrets * moves.log_prob(made)).mean(),
    )


def train(episodes: list[EpisodeRow], blindfold: float = 0.5) -> Navigators:
    """In this share of episodes the navigator can't see the walls, so a message must name the move.

    Otherwise one message comes to mean north in one corridor, and east in another.
    """
    right = torch.tensor(column(episodes, "answer"))
    seen, sensed = view(column(episodes, "sender")), senses(column(episodes, "receiver"))
    sensed[: round(blindfold * len(sensed)), : len(MOVES)] = 1
    for _ in range(_TRIES):
        pair = _reinforced(seen, sensed, right)
        if (pair.steer(pair.observer(seen), sensed).argmax(dim=1) == right).all():
            break
    return pair


def _reinforced(seen: Tensor, sensed: Tensor, right: Tensor) -> Navigators:
    pair = Navigators()
    optimisers = [torch.optim.Adam(a.parameters(), 0.01) for a in (pair.observer, pair.navigator)]
    for _ in range(_STEPS):
        for optimiser, loss in zip(optimisers, losses(pair, seen, sensed, right), strict=True):
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return pair


def _perceptron(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, outputs))
