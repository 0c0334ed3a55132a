"""Rules for a row's next input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from auditor.core.errors import InputError

_BLOCK = 256
_VALUES_ON_CPU = 1 << 21
"""More at once would take fresh pages, which cost more than the sampling does."""


@dataclass(frozen=True)
class Step:
    tokens: Tensor
    """[rows]: what is recorded, and fed back unless there are vectors."""
    vectors: Tensor | None = None
    """[rows, width]: embeddings to feed back instead."""
    candidates: tuple[Tensor, Tensor] | None = None
    """With vectors: the weights and ids [rows, a few] of the tokens that they stand for."""


class NextInput(Protocol):
    def __call__(self, logits: Tensor, hidden: Tensor, draws: Sequence[float]) -> Step:
        """From logits [rows, vocabulary], last states [rows, width] and a uniform draw per row."""


@dataclass(frozen=True)
class Sampler:
    """Samples by inverse CDF: one draw per token, and far faster than `torch.multinomial`."""

    temperature: float = 1.0
    top_p: float = 1.0

    def __call__(self, logits: Tensor, hidden: Tensor, draws: Sequence[float]) -> Step:
        points = torch.tensor(draws, dtype=torch.float64, device=logits.device)
        rows = max(1, _VALUES_ON_CPU // logits.shape[1]) if logits.is_cpu else len(logits)
        return Step(torch.cat(list(map(self._sample, logits.split(rows), points.split(rows)))))

    def _sample(self, logits: Tensor, points: Tensor) -> Tensor:
        weights = torch.softmax(logits if self.temperature == 1 else logits / self.temperature, -1)
        if self.top_p < 1:
            weights *= weights >= _least_kept(weights, self.top_p)
        # First a block of tokens and then one within it, since a running sum is slow.
        if lacking := -weights.shape[1] % _BLOCK:
            weights = pad(weights, (0, lacking))
        blocks = weights.unflatten(1, (-1, _BLOCK))
        block, points = _invert(require_finite(blocks.sum(dim=-1)), points)
        within, _ = _invert(blocks[torch.arange(len(block)), block], points)
        return block * _BLOCK + within


def _least_kept(weights: Tensor, top_p: float) -> Tensor:
    """The weight [rows, 1] of the last token in each nucleus. Most need no whole sort."""
    ranked = weights.topk(min(_BLOCK, weights.shape[1])).values
    if (ranked.cumsum(dim=-1)[:, -1] < top_p).any():
        ranked = weights.sort(dim=-1, descending=True).values
    return ranked.gather(1, (ranked.cumsum(dim=-1)[:, :-1] < top_p).sum(dim=-1, keepdim=True))


def _invert(weights: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The column on which each row's point in [0, 1) falls, and how far into it."""
    # In float32, rounding could land a point on a token of probability 0.
    ends = weights.cumsum(dim=-1, dtype=torch.float64)
    points = points[:, None].clamp(0, 1 - 1e-12) * ends[:, -1:]
    column = torch.searchsorted(ends, points, right=True)
    return column[:, 0], (1 - (ends.gather(1, column) - points) / weights.gather(1, column))[:, 0]


def require_finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise InputError(
            "The model's logits became NaN or infinite. If model.dtype is float16, "
            "use bfloat16 or float32."
        )
    return values
