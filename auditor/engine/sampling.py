"""Rules for a row's next input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from auditor.errors import InputError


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
        weights = torch.softmax(logits / self.temperature, dim=-1)
        if self.top_p < 1:
            ranked = weights.sort(dim=-1, descending=True).values
            last = (ranked.cumsum(dim=-1)[:, :-1] < self.top_p).sum(dim=-1, keepdim=True)
            weights = weights * (weights >= ranked.gather(1, last))
        # In float32, rounding could land a draw on a token of probability 0.
        cumulative = weights.cumsum(dim=-1, dtype=torch.float64)
        total = require_finite(cumulative[:, -1:])
        points = total.new_tensor(draws)[:, None] * total
        return Step(torch.searchsorted(cumulative, points, right=True)[:, 0])


def require_finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise InputError(
            "The model's logits became NaN or infinite. If model.dtype is float16, "
            "use bfloat16 or float32."
        )
    return values
