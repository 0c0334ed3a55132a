"""A low-rank guess at a logistic loss's Hessian. It changes only the way to the minimum.

States vary most along a few axes, which would otherwise set the pace.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from probes.subsets import Subsets

_RANK = 64


@dataclass(frozen=True)
class Preconditioner:
    axes: Tensor
    """[layers, subsets, rank, width]: orthogonal, and each as long as the SD along it."""
    variances: Tensor
    rest: Tensor
    """The variance that is assumed in every other direction."""

    @classmethod
    def of(cls, subsets: Subsets, weights: Tensor) -> "Preconditioner":
        """Nyström's approximation, with rows weighed by `weights` [..., subsets, 1, n]."""
        x, weights = subsets.x, weights / weights.sum(dim=-1, keepdim=True)
        rank = min(_RANK, *x.shape[1:])
        scale = subsets.inverse_scale.amin(dim=1)
        landmarks = x[:, :: x.shape[1] // rank][:, :rank] * scale * scale
        sketch = torch.linalg.qr((landmarks @ x.mT).mT).Q.mT[:, None].contiguous()
        weighted = sketch * weights
        # The floor is for a sketch that a subset's rows don't span.
        floor = 1e-3 * weights.amax(dim=-1, keepdim=True) * torch.eye(rank).to(x)
        root = torch.linalg.cholesky(weighted @ sketch.mT + floor)
        factor = torch.linalg.solve_triangular(root, subsets.sums(weighted)[..., :-1], upper=False)
        variances, rotation = torch.linalg.eigh(factor @ factor.mT)
        variances = variances[..., None, :]
        rest = torch.maximum(variances[..., :1], 1e-4 * variances[..., -1:])
        return cls(rotation.mT @ factor, variances, rest)

    def divide(self, gradient: Tensor, curvature: Tensor, penalty: Tensor) -> Tensor:
        """By the Hessian, where the rows' second derivatives sum to `curvature`."""
        by_weight, floor = gradient[..., :-1], self.rest + penalty / curvature
        # Where subsets share their axes, `@` would copy them for each.
        along = torch.einsum("lspw,lsrw->lspr", by_weight, self.axes) / (self.variances + floor)
        by_weight = (by_weight - torch.einsum("lspr,lsrw->lspw", along, self.axes)) / floor
        return torch.cat([by_weight, gradient[..., -1:]], dim=-1) / curvature
