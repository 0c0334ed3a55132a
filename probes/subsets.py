"""Several subsets of the same rows, each standardised by its own rows, without a copy for each."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.backends import mkldnn

from probes.scaler import inverse_of, moments

_FARTHEST = 10
"""In a subset's SDs from its own centre. Beyond it, the shared centre costs float32 its digits."""
_FEWEST_VALUES = 1 << 18


@dataclass(frozen=True)
class Subsets:
    """Multiplies by each subset's standardised features, which end with a 1 for the bias.

    All subsets share one matrix product, since each one's scale and centre go into its vectors.
    """

    x: Tensor
    """[layers, n, width], less a centre that all subsets share."""
    offset: Tensor
    """[layers, subsets, 1, width]: each subset's centre in `x`."""
    inverse_scale: Tensor
    centre: Tensor
    """Each subset's centre in the raw states, in float64."""

    @classmethod
    def of(cls, states: Tensor, rows: Tensor, room: Tensor) -> "Subsets":
        """From states [n, layers, width], and which rows [subsets, n] are in each.

        It overwrites `room`, which is shaped like `x`, and has its dtype unless that won't do.
        """
        x = room.copy_(states.transpose(0, 1))
        by_layer = zip(*(moments(layer, rows) for layer in x), strict=True)
        centre, variance = (torch.stack(moment)[:, :, None] for moment in by_layer)
        inverse_scale = inverse_of(variance.sqrt(), centre)
        shared = centre.mean(dim=1).to(x)
        offset = centre - shared[:, None]
        if (offset * inverse_scale).abs().max() > _FARTHEST:
            x, shared, offset = x.double(), shared.new_zeros(()), centre
        return cls(x.sub_(shared), offset.to(x), inverse_scale.to(x), centre)

    def merged(self) -> "Subsets":
        """As one subset, which is roughly standardised."""
        offset, centre = (t.mean(dim=1, keepdim=True) for t in (self.offset, self.centre))
        return Subsets(self.x, offset, self.inverse_scale.amin(dim=1, keepdim=True), centre)

    def logits(self, w: Tensor) -> Tensor:
        """[layers, subsets, k, width + 1] → [layers, subsets, k, n]"""
        weight = w[..., :-1] * self.inverse_scale
        flat = weight.flatten(1, 2)
        products = _by_onednn(self.x, flat).mT.contiguous() if self._large else flat @ self.x.mT
        return products.view(*w.shape[:3], -1).add_(w[..., -1:] - weight @ self.offset.mT)

    def sums(self, by_row: Tensor) -> Tensor:
        """The transpose of `logits`: [layers, subsets, k, n] → [layers, subsets, k, width + 1]"""
        total, flat = by_row.sum(dim=-1, keepdim=True), by_row.flatten(1, 2)
        products = _by_onednn(flat, self.x.mT) if self._large else flat @ self.x
        products = products.view(*by_row.shape[:3], -1).addcmul_(total, self.offset, value=-1)
        return torch.cat([products.mul_(self.inverse_scale), total], dim=-1)

    @cached_property
    def _large(self) -> bool:
        """Whether oneDNN can multiply these states, and a call for each layer is worth it."""
        able = self.x.is_cpu and self.x.dtype == torch.float32 and mkldnn.is_available()
        return bool(able) and self.x[0].numel() >= _FEWEST_VALUES


def _by_onednn(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.mT. Where one is only a few rows, torch's default takes up to twice as long."""
    linear = torch.ops.mkldnn._linear_pointwise.default
    return torch.stack([linear(*pair, None, "none", [], "") for pair in zip(a, b, strict=True)])
