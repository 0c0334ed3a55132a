"""Turns a message into a few input embeddings, and learns to from training episodes."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence

from auditor.core.progress import bar
from auditor.core.trials import Episode
from auditor.pairs.listeners.language import FrozenModel

_TOKENS = 8
_HIDDEN, _NARROW = 256, 64
_START_STEPS, _START_BATCH, _START_RATE = 600, 64, 1e-2
_CONTRAST = 0.1
_BATCH, _RATE = 4, 3e-4


class Adapter(nn.Module):
    centre: Tensor
    length: Tensor

    def __init__(self, width: int, embedding: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(width, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _NARROW), nn.GELU()),
            *(nn.Linear(_NARROW, _TOKENS * embedding), nn.Unflatten(1, (_TOKENS, embedding))),
        )
        self.register_buffer("centre", torch.zeros(embedding))
        self.register_buffer("length", torch.ones(()))

    def directions(self, messages: Tensor) -> Tensor:
        return normalize(self.layers(messages), dim=-1)

    def forward(self, messages: Tensor) -> Tensor:
        """[n, _TOKENS, embedding], as far from the centre of real tokens as they are."""
        return self.centre + self.length * self.directions(messages)


def start(
    adapter: Adapter,
    model: FrozenModel,
    messages: Tensor,
    episodes: Sequence[Episode],
    rng: random.Random,
) -> None:
    """Points some output at each token of the text that was meant, the rarer the harder.

    A language model expects words that it has just seen, so this is most of what there is to learn,
    and it needs no pass through the model.
    """
    meant = [episode.receiver[episode.answer[0]] for episode in episodes]
    listed = [torch.tensor(sorted({*model.candidate_ids(text)})) for text in meant]
    vocabulary, counts = torch.cat(listed).unique(return_counts=True)
    ids = pad_sequence(listed, batch_first=True, padding_value=-1)
    places = torch.searchsorted(vocabulary, ids)
    weights = torch.log(len(meant) / counts)[places] * (ids >= 0)
    embedded = model.embed(vocabulary).cpu()
    adapter.centre.copy_(embedded.mean(dim=0))
    adapter.length.copy_((embedded - adapter.centre).norm(dim=1).mean())
    targets = normalize(embedded - adapter.centre, dim=-1)
    optimiser = torch.optim.Adam(adapter.parameters(), fused=True)
    for step in range(_START_STEPS):
        rows = rng.choices(range(len(meant)), k=_START_BATCH)
        own = adapter.directions(messages[rows])
        # Outputs could otherwise hold every text's words, whatever the message.
        directions = torch.stack([own, own.roll(1, dims=0)])
        nearest = (targets[places[rows]] @ directions.mT).amax(dim=-1).clamp(min=0)
        covered, by_another = (weights[rows] * nearest).sum(dim=-1).mean(dim=-1)
        loss = _CONTRAST * by_another - covered
        _descend(optimiser, loss, _START_RATE * (1 - step / _START_STEPS))


def tune(
    adapter: Adapter,
    model: FrozenModel,
    messages: Tensor,
    episodes: Sequence[Episode],
    steps: int,
    rng: random.Random,
) -> None:
    """Plays the game, with gradients through the frozen model."""
    optimiser = torch.optim.Adam(adapter.parameters(), fused=True)
    with bar("Training the adapter", steps) as advance:
        for step in range(steps):
            rows = rng.choices(range(len(episodes)), k=_BATCH)
            offered = [episodes[row].receiver for row in rows]
            answers = torch.tensor([episodes[row].answer[0] for row in rows])
            logits = model.scores(list(adapter(messages[rows])), offered)
            loss = cross_entropy(logits.cpu(), answers)
            _descend(optimiser, loss, _RATE * (1 - step / steps))
            advance(1)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    optimiser.param_groups[0]["lr"] = rate
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
