"""Learns where in a sequence of states a probe should look."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from probes.descent import minimise
from probes.errors import ProbeError, require_finite
from probes.scaler import balanced, standardise

_PENALTY = 0.1
_STEPS = 20


@torch.no_grad()
def fit_query(states: Tensor, counts: Tensor, labels: Tensor) -> Tensor:
    """A query [layers, width] for `attend`, from states [n, places, layers, width].

    It is fitted together with a logistic probe on what it pools. Both start at zero, which is mean
    pooling, so nothing is random.
    """
    if states.ndim != 4 or counts.shape != states.shape[:2] or labels.shape != states.shape[:1]:
        raise ProbeError(
            f"Expected states [n, tokens, layers, width], a mask [n, tokens] and labels [n], but "
            f"got {list(states.shape)}, {list(counts.shape)} and {list(labels.shape)}."
        )
    counts, labels = counts.to(states.device), labels.to(states.device)
    return torch.stack([_fit_layer(layer, counts, labels) for layer in states.unbind(dim=2)])


def _fit_layer(states: Tensor, counts: Tensor, labels: Tensor) -> Tensor:
    (y, mass), filled, prior = balanced(labels), counts > 0, counts.float().log()
    x, _, inverse_scale = standardise(states[filled].float())
    require_finite(x)
    products = x.new_zeros(2, *counts.shape)

    def objective(flat: Tensor) -> tuple[Tensor, Tensor]:
        pair, bias = flat[:-1].view(2, -1), flat[-1]
        products[:, filled] = pair @ x.T
        relevance, values = products
        # Denormal shares would slow the products many times over.
        shares = (relevance + prior).log_softmax(dim=1).clamp(min=-30).exp()
        pooled = (shares * values).sum(dim=1)
        error = mass * (torch.sigmoid(pooled + bias) - y.float())
        by_value = error[:, None] * shares
        by_product = torch.stack([by_value * (values - pooled[:, None]), by_value])
        gradient = by_product[:, filled] @ x + _PENALTY * pair
        loss = mass @ softplus(torch.where(y, -1, 1) * (pooled + bias))
        return loss + _PENALTY * (pair**2).sum() / 2, torch.cat([*gradient, error.sum()[None]])

    width = x.shape[1]
    return minimise(objective, x.new_zeros(2 * width + 1), _STEPS)[:width] * inverse_scale[0]
