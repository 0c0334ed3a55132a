"""Rules that feed a row a vector in place of a sampled token. Neither uses its draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from auditor.engine.sampling import Step, require_finite

CANDIDATES = 5


def lens(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest tokens' probabilities and ids, each [rows, CANDIDATES]."""
    weights, ids = require_finite(torch.softmax(logits, dim=-1)).topk(CANDIDATES)
    return weights, ids


@dataclass(frozen=True)
class FeedBack:
    """Coconut's rule: the next input is the last hidden state, or CODI's projection of it."""

    project: Callable[[Tensor], Tensor] | None = None

    def __call__(self, logits: Tensor, hidden: Tensor, draws: Sequence[float]) -> Step:
        weights, ids = lens(logits)
        vectors = self.project(hidden.float()) if self.project else hidden
        return Step(ids[:, 0], require_finite(vectors), (weights, ids))


@dataclass(frozen=True)
class Mixture:
    """Soft thinking's rule: the likeliest tokens' embeddings, averaged by their probabilities."""

    embed: Callable[[Tensor], Tensor]
    top_k: int
    temperature: float

    def __call__(self, logits: Tensor, hidden: Tensor, draws: Sequence[float]) -> Step:
        top, ids = logits.topk(min(self.top_k, logits.shape[-1]))
        weights = require_finite(torch.softmax(top / self.temperature, dim=-1))
        vectors = (weights[..., None] * self.embed(ids).float()).sum(dim=1)
        return Step(ids[:, 0], vectors, (weights[:, :CANDIDATES], ids[:, :CANDIDATES]))
