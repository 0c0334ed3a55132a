"""Minimises a smooth loss whose gradient is worked out by hand."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(objective: Callable[[Tensor], tuple[Tensor, Tensor]], w: Tensor, steps: int) -> Tensor:
    """L-BFGS from `w`, in place. `objective` gives the loss and its gradient."""

    def loss() -> float:
        value, w.grad = objective(w)
        return float(value)

    search = torch.optim.LBFGS(
        [w], max_iter=steps, tolerance_change=1e-7, history_size=10, line_search_fn="strong_wolfe"
    )
    search.step(loss)
    return w
