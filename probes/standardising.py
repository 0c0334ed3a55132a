"""Brings features to one scale for fitting, and folds that scale back into the weights."""

import torch
from torch import Tensor

from probes.errors import ProbeError


def standardise(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of [..., n, width]: the standardised features, and each one's centre and 1 / SD."""
    scale, centre = torch.std_mean(x, dim=-2, correction=0, keepdim=True)
    # A feature that varies only by rounding would be blown up into noise.
    inverse_scale = torch.where(scale > 1e-6 * centre.abs(), 1 / scale, 0)
    return (x - centre).mul_(inverse_scale).contiguous(), centre, inverse_scale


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
