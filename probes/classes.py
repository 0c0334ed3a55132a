"""A linear probe for many classes."""

import torch
from torch import Tensor

from probes.descent import minimise
from probes.errors import ProbeError, require_finite
from probes.scaler import for_raw_states, standardise

_NEVER = -1e4
"""The bias of a class with no example: finite, and yet its softmax is exactly 0."""


@torch.no_grad()
def fit_classes(
    states: Tensor, labels: Tensor, classes: int, penalty: float = 0.01
) -> tuple[Tensor, Tensor]:
    """Minimises mean cross-entropy + penalty × |weight|² / 2, on standardised features.

    From states [n, width] and labels [n], gives weight [classes, width] and bias [classes] for raw
    states. Each example weighs the same, so the softmax estimates each class's probability.
    """
    if states.ndim != 2 or labels.shape != states.shape[:1] or not len(labels):
        raise ProbeError(
            f"Expected states [n, width] and labels [n], but got {list(states.shape)} "
            f"and {list(labels.shape)}."
        )
    if labels.is_floating_point() or labels.min() < 0 or labels.max() >= classes:
        raise ProbeError(f"The labels must be whole numbers from 0 to {classes - 1}.")
    if penalty <= 0:
        raise ProbeError("A logistic probe's penalty must be above 0.")
    require_finite(states)
    x, centre, inverse_scale = standardise(states.float())
    seen, y, counts = labels.to(x.device).unique(return_inverse=True, return_counts=True)

    # The solution lies in the states' span, where whitening makes it quick to find.
    _, singular, axes = torch.linalg.svd(x, full_matrices=False)
    stretch = (singular**2 / len(x) / len(seen) + penalty).rsqrt()
    basis = axes.T * stretch
    x = torch.cat([x @ basis, x.new_full((len(x), 1), len(seen) ** 0.5)], dim=1)
    ridge = torch.cat([penalty * stretch**2, x.new_zeros(1)])
    prior, rows = (counts / len(y)).log(), torch.arange(len(y))

    def objective(w: Tensor) -> tuple[Tensor, Tensor]:
        logs = (x @ w.T + prior).log_softmax(dim=1)
        # Denormal probabilities would slow the product many times over.
        error = logs.clamp(min=-30).exp()
        error[rows, y] -= 1
        loss = (ridge * w**2).sum() / 2 - logs[rows, y].mean()
        return loss, error.T @ x / len(x) + ridge * w

    w = minimise(objective, x.new_zeros(len(seen), x.shape[1]), steps=200)
    weight, bias = x.new_zeros(classes, states.shape[1]), x.new_full((classes,), _NEVER)
    standardised = w[:, :-1] @ basis.T, prior + w[:, -1] * len(seen) ** 0.5
    weight[seen], bias[seen] = for_raw_states(*standardised, centre, inverse_scale)
    return weight, bias
