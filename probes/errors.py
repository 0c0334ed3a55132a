"""What is raised for input that doesn't fit."""

import torch
from torch import Tensor


class ProbeError(ValueError):
    """States, labels or a file don't fit the probe."""


def require_finite(states: Tensor) -> None:
    if not torch.isfinite(states).all():
        raise ProbeError("The states hold NaN or infinity. Float16 activations often overflow.")
