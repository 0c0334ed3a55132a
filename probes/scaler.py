"""Brings features to one scale for fitting, and folds that scale back into the weights."""

import torch
from torch import Tensor

from probes.errors import ProbeError, require_finite

_VALUES_AT_ONCE, _FEWEST_ROWS = 1 << 17, 128
_SMALLEST_SCALE = 1e-30
"""Below it, a weight on the raw feature could overflow."""


def standardise(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of [..., n, width]: the standardised features, and each one's centre and 1 / SD."""
    scale, centre = torch.std_mean(x, dim=-2, correction=0, keepdim=True)
    inverse_scale = inverse_of(scale, centre)
    return (x - centre).mul_(inverse_scale).contiguous(), centre, inverse_scale


def inverse_of(scale: Tensor, centre: Tensor) -> Tensor:
    # A feature that varies only by rounding would be blown up into noise.
    return torch.where(scale > 1e-6 * centre.abs() + _SMALLEST_SCALE, 1 / scale, 0)


def moments(states: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 mean and variance [subsets, ...] of states [n, ...], over rows [subsets, n]."""
    shares = rows.double() / rows.sum(dim=1, keepdim=True)
    mean, square = shares.new_zeros(2, len(rows), states[0].numel())
    step = max(_FEWEST_ROWS, _VALUES_AT_ONCE // mean.shape[1])
    room = shares.new_empty(min(step, len(states)), *states.shape[1:])
    for part, share in zip(states.split(step), shares.split(step, dim=1), strict=True):
        values = room[: len(part)].copy_(part).flatten(1)
        mean.addmm_(share, values)
        square.addmm_(share, values.mul_(values))
    require_finite(square)
    shape = len(rows), *states.shape[1:]
    return mean.view(shape), (square - mean * mean).clamp(min=0).view(shape)


def for_raw_states(
    weight: Tensor, bias: Tensor, centre: Tensor, inverse_scale: Tensor
) -> tuple[Tensor, Tensor]:
    weight = weight * inverse_scale
    return weight, bias - (weight * centre).sum(-1)


def balanced(labels: Tensor) -> tuple[Tensor, Tensor]:
    """0/1 labels as booleans, and each row's mass, such that the two classes weigh the same."""
    if labels.unique().tolist() != [0, 1]:
        raise ProbeError("The labels must be 0 or 1, and include both.")
    y = labels.bool()
    return y, torch.where(y, 0.5 / y.sum(), 0.5 / (~y).sum())
