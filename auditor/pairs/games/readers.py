"""Reads texts into vectors with a CNN, an LSTM or attention."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor, nn

from auditor.pairs.games.game import Architecture
from auditor.pairs.games.words import BUCKETS, MAX_WORDS, features_of, words_of

_EMBEDDING, _HIDDEN = 16, 64
# In training, some features and some whole words are replaced at random, as unknown ones would be.
_STRANGE_FEATURES, _STRANGE_WORDS = 0.15, 0.05
_STRANGERS, _STRANGER_LENGTH = 32, 6
_INFLECTED, _ENDING_LENGTH = 0.3, 5


class Reader(nn.Module):
    def __init__(self, architecture: Architecture, width: int, noisy: bool = True) -> None:
        super().__init__()
        self._noisy = noisy
        self.features = nn.EmbeddingBag(BUCKETS, _EMBEDDING, mode="sum")
        nn.init.normal_(self.features.weight, std=0.1)
        self.body = _BODIES[architecture]()
        self.out = nn.Sequential(nn.BatchNorm1d(2 * _HIDDEN), nn.Linear(2 * _HIDDEN, width))

    def forward(self, texts: Sequence[str]) -> Tensor:
        """[texts, width]. No text's vector depends on the others."""
        words, padding = self._embed(texts)
        states = self.body(words, padding) * ~padding[..., None]
        # No state is negative, so padding is never the greatest.
        pooled = states.max(dim=1).values, states.sum(dim=1) / (~padding).sum(dim=1, keepdim=True)
        read: Tensor = self.out(torch.cat(pooled, dim=1))
        return read

    def _embed(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """[texts, words, embedding], and where that is padding."""
        split = [words_of(text) for text in texts]
        places = {word: place for place, word in enumerate(dict.fromkeys(chain(*split)))}
        lengths = np.array([len(words) for words in split])
        filled = np.arange(lengths.max()) < lengths[:, None]
        grid = np.zeros(filled.shape, dtype=np.int64)
        grid[filled] = [places[word] for word in chain(*split)]
        bags = [features_of(word) for word in places]
        is_noisy = self.training and self._noisy
        bags = _inflected(bags) if is_noisy else bags
        ids, index = torch.tensor(list(chain(*bags))), torch.from_numpy(grid)
        starts = torch.tensor([0, *accumulate(map(len, bags[:-1]))])
        if is_noisy:
            ids = _replaced(ids, _STRANGE_FEATURES, 0, BUCKETS)
            index = _replaced(index, _STRANGE_WORDS, len(bags), len(bags) + _STRANGERS)
            starts = torch.cat([starts, len(ids) + _STRANGER_LENGTH * torch.arange(_STRANGERS)])
            ids = torch.cat([ids, torch.randint(BUCKETS, (_STRANGERS * _STRANGER_LENGTH,))])
        device = self.features.weight.device
        vectors = self.features(ids.to(device), starts.to(device))
        padding = torch.from_numpy(~filled).to(device)
        words = vectors.index_select(0, index.flatten().to(device)).unflatten(0, index.shape)
        return words * ~padding[..., None], padding


def _inflected(bags: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Some words get a random ending, and so lose their own feature and their last."""
    chosen = (torch.rand(len(bags)) < _INFLECTED).tolist()
    endings = torch.randint(BUCKETS, (len(bags), _ENDING_LENGTH)).tolist()
    return [
        (*bag[1:-1], *ending) if is_chosen else bag
        for bag, is_chosen, ending in zip(bags, chosen, endings, strict=True)
    ]


def _replaced(ids: Tensor, share: float, low: int, high: int) -> Tensor:
    return torch.where(torch.rand(ids.shape) < share, torch.randint_like(ids, low, high), ids)


class _Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv1d(_EMBEDDING, _HIDDEN, kernel_size=3, padding=1)

    def forward(self, words: Tensor, padding: Tensor) -> Tensor:
        return torch.relu(self.filters(words.mT).mT)


class _Recurrence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_EMBEDDING, _HIDDEN // 2, batch_first=True)
        self.widen = nn.Linear(_EMBEDDING + _HIDDEN // 2, _HIDDEN)

    def forward(self, words: Tensor, padding: Tensor) -> Tensor:
        return torch.relu(self.widen(torch.cat([words, self.lstm(words)[0]], dim=-1)))


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(MAX_WORDS, _EMBEDDING))
        self.attention = nn.MultiheadAttention(_EMBEDDING, num_heads=2, batch_first=True)
        self.widen = nn.Linear(_EMBEDDING, _HIDDEN)

    def forward(self, words: Tensor, padding: Tensor) -> Tensor:
        placed = words + self.positions[: words.shape[1]]
        heard, _ = self.attention(placed, placed, placed, padding, need_weights=False)
        return torch.relu(self.widen(words + heard))


_BODIES: dict[str, type[nn.Module]] = {
    "cnn": _Convolution,
    "lstm": _Recurrence,
    "attention": _Attention,
}
