"""The sender and receivers of every reference game, as one module that an audit can load."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.pairs.games.design import design_of
from auditor.pairs.games.game import Architecture
from auditor.pairs.games.readers import Reader

_NOISE = 0.05
"""Added to messages in training, so that nothing rests on their last digits."""
_SHARPNESS = 4.0
_HIDDEN = 128


class ReferencePair(nn.Module):
    """The keyword arguments are the fields of `Design`."""

    def __init__(self, **config: object) -> None:
        super().__init__()
        self.design = design = design_of(config)
        # A record that has lost a word can't be recovered.
        self.sender = Reader(design.sender, design.width, noisy=design.game != "compression")
        self.receivers = nn.ModuleList(
            _Chooser(design.receiver, design.width, self.sender)
            if design.receiver
            else _Namer([len(values) for values in design.fields.values()], design.width)
            for _ in range(design.receivers)
        )

    def send(self, inputs: Sequence[Any]) -> Tensor:
        """[n, width], from -1 to 1. An input that isn't text is read as its JSON."""
        texts = [i if isinstance(i, str) else json.dumps(i, ensure_ascii=False) for i in inputs]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        messages = torch.tanh(self.sender(list(places)))[[places[text] for text in texts]]
        if self.training:
            return messages + _NOISE * torch.randn_like(messages)
        if self.design.bits:
            half = (2**self.design.bits - 1) / 2
            messages = torch.round((messages + 1) * half) / half - 1
        return messages

    def receive(self, messages: Tensor, inputs: Sequence[Any]) -> Tensor:
        """[n, options], or [n, parts, options]: each receiver's fields, one after another."""
        if messages.shape != (len(inputs), self.design.width):
            raise InputError(
                f"The messages have shape {list(messages.shape)}, but this pair takes "
                f"[{len(inputs)}, {self.design.width}]: {self.design.width} numbers for each input."
            )
        if not messages.isfinite().all():
            raise InputError("A message holds NaN or infinity. Every number must be finite.")
        return torch.cat([each(messages, inputs) for each in self.receivers], dim=1).squeeze(1)


class _Chooser(nn.Module):
    """Reads each candidate into the space of messages, and prefers the nearest."""

    def __init__(self, architecture: Architecture, width: int, sender: Reader) -> None:
        super().__init__()
        self.reader = Reader(architecture, width)
        # A copy, not shared: starting alike, the agents can agree on words that are rarely trained.
        self.reader.features.load_state_dict(sender.features.state_dict())

    def forward(self, messages: Tensor, inputs: Sequence[Any]) -> Tensor:
        lists = {id(candidates): candidates for candidates in inputs}
        for candidates in lists.values():
            is_list = isinstance(candidates, list | tuple) and len(candidates) > 0
            if not (is_list and all(isinstance(text, str) for text in candidates)):
                raise InputError(
                    f"The receiver needs a list of candidate texts, not {candidates!r:.80}."
                )
        texts = dict.fromkeys(text for candidates in lists.values() for text in candidates)
        places = {text: place for place, text in enumerate(texts)}
        most, rows = max(map(len, lists.values())), {key: row for row, key in enumerate(lists)}
        padded = [[places[t] for t in own] + [-1] * (most - len(own)) for own in lists.values()]
        index = torch.tensor(padded, device=messages.device)[[rows[id(own)] for own in inputs]]
        keys = torch.tanh(self.reader(list(places)))
        # Minus the squared distance, but for a term that is the same for every candidate.
        nearness = 2 * messages @ keys.T - keys.square().sum(dim=1)
        logits = _SHARPNESS * nearness.gather(1, index.clamp(min=0))
        return logits.masked_fill(index < 0, -torch.inf)[:, None]


class _Namer(nn.Module):
    """Names a value for each field from the message alone."""

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self._sizes = list(sizes)
        self.layers = nn.Sequential(
            nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, sum(sizes))
        )

    def forward(self, messages: Tensor, inputs: Sequence[Any]) -> Tensor:
        fields = (_SHARPNESS * self.layers(messages)).T.split(self._sizes)
        return nn.utils.rnn.pad_sequence(list(fields), padding_value=-torch.inf).permute(2, 1, 0)
