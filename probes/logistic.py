"""Solves many logistic regressions on the same states together, by conjugate gradients.

Tensors are [layers, subsets, penalties, ...]. A step costs two matrix products for each layer.
A problem that has converged stays in the products, unchanged. Dropping it would change their
shapes and so their rounding, by which one subset's labels would reach another's weights.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from probes.errors import ProbeError
from probes.preconditioner import Preconditioner
from probes.subsets import Subsets

_GRADIENT_TOLERANCE = 1e-4
"""On its largest entry, which is scikit-learn's default rule."""
_FLAT = 1 / 16
"""Below this curvature, a quarter of that at the start, the tolerance shrinks in proportion."""
_WEIGHT_TOLERANCE = 0.01
"""A weight can be off by about its gradient / penalty, so a weak penalty asks for more."""
_COLUMNS = 12
"""A product with this many costs little more than reading the states does."""
_STEPS, _STEPS_PER_GUESS, _LINE_STEPS = 10_000, 50, 30


def solve(subsets: Subsets, y: Tensor, mass: Tensor, penalties: Sequence[float]) -> Tensor:
    """The standardised weights, with the bias last. `mass` [subsets, n] is 0 for a row left out."""
    layers, n, width = subsets.x.shape
    mass = mass[:, None]
    sign = (1 - 2 * y) * (mass > 0)
    # One first guess serves every subset, so it must know nothing of the labels.
    guess = Preconditioner.of(subsets.merged(), (mass > 0).any(dim=0, keepdim=True).to(mass))
    w, misses = (y.new_zeros(layers, len(mass), 1, size) for size in (width + 1, n))
    ordered, order = y.new_tensor(penalties).sort(descending=True)
    solved = []
    for group in ordered[:, None].split(max(1, _COLUMNS // len(mass))):
        # Each group starts where the stronger penalties ended.
        w, misses = (t[:, :, -1:].repeat(1, 1, len(group), 1) for t in (w, misses))
        w, misses = _descend(subsets, sign, mass, group, guess, w, misses)
        solved.append(w)
    return torch.cat(solved, dim=2)[:, :, order.argsort()]


def _descend(
    subsets: Subsets,
    sign: Tensor,
    mass: Tensor,
    penalties: Tensor,
    guess: Preconditioner,
    w: Tensor,
    misses: Tensor,
) -> tuple[Tensor, Tensor]:
    """From `w` to the minimum. A row's miss is its logit for the class that it is not in."""
    ridge = torch.nn.functional.pad(penalties.expand(-1, w.shape[-1] - 1), (0, 1))
    loosest = (_WEIGHT_TOLERANCE * penalties).clamp(max=_GRADIENT_TOLERANCE)
    direction = before = torch.zeros_like(w)
    error, curvature = _derivatives(misses, mass)
    for step in range(1, _STEPS + 1):
        gradient = subsets.sums(error.mul_(sign)).addcmul_(ridge, w)
        total = curvature.sum(dim=-1, keepdim=True)
        tolerance = torch.minimum(loosest, _GRADIENT_TOLERANCE / _FLAT * total)
        done = gradient.abs().amax(dim=-1, keepdim=True) <= tolerance
        if done.all():
            return w, misses
        if step % _STEPS_PER_GUESS == 0:
            # Where the classes nearly separate, a few rows come to hold all the curvature.
            guess = Preconditioner.of(subsets, curvature[:, :, -1:])
            direction = torch.zeros_like(w)
        scaled = guess.divide(gradient, total, penalties)
        # Hestenes and Stiefel's rule, starting afresh wherever it wouldn't lead downhill.
        turn = gradient - before
        bend = _dot(direction, turn)
        direction = torch.where(bend > 0, _dot(scaled, turn) / bend, 0).clamp(min=0) * direction
        direction = direction * (_dot(direction - scaled, gradient) < 0) - scaled
        direction, before = direction.masked_fill_(done, 0), gradient
        pull = ridge * direction
        line = _dot(gradient, direction), _dot(pull, w), _dot(pull, direction)
        change = subsets.logits(direction).mul_(sign)
        size, misses, error, curvature = _search(misses, change, curvature, line, mass)
        w = torch.addcmul(w, size, direction)
    raise ProbeError(
        f"A probe didn't converge at a penalty of {penalties.min():g}. Use a larger one."
    )


def _derivatives(misses: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """The loss's first and second, by each row's miss."""
    # Denormal probabilities would slow the products many times over.
    p = misses.clamp(min=-45).sigmoid_()
    weighted = mass * p
    return weighted, torch.addcmul(weighted, weighted, p, value=-1)


def _search(
    misses: Tensor,
    change: Tensor,
    curvature: Tensor,
    line: tuple[Tensor, Tensor, Tensor],
    mass: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """How far to go, until the slope has fallen to a tenth; and the misses and derivatives there.

    `line` is the slope at the start, and the penalty's own slope and curvature.
    """
    slope, ridge_slope, ridge_curvature = line
    goal, squared, searching = -0.1 * slope, change * change, slope < 0
    size = low = torch.zeros_like(slope)
    high = torch.full_like(slope, torch.inf)
    for _ in range(_LINE_STEPS):
        newton = size - slope / (_dot(curvature, squared) + ridge_curvature)
        guess = torch.where((low <= newton) & (newton < high), newton, (low + high) / 2)
        size = torch.where(searching, guess, size)
        moved = torch.addcmul(misses, size, change)
        error, curvature = _derivatives(moved, mass)
        slope = _dot(error, change) + ridge_slope + size * ridge_curvature
        searching = searching & (slope.abs() > goal)
        if not searching.any():
            break
        low, high = torch.where(slope < 0, size, low), torch.where(slope < 0, high, size)
    return size, moved, error, curvature


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
