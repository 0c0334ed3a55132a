"""Fits probes on all layers, and at several penalties, at once.

Features are standardised, and the two classes weigh the same whatever their sizes.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

from probes.attention import fit_query
from probes.errors import ProbeError, require_finite
from probes.pooling import Pooling, kept_tokens, pool
from probes.probe import Probe
from probes.standardising import balanced, for_raw_states, standardise

_GRADIENT_TOLERANCE = 1e-4
_NEWTON_STEPS = 50
_CG_STEPS = 100


def fit_probe(
    states: Tensor,
    labels: Tensor,
    *,
    kind: Literal["logistic", "mass-mean"] = "logistic",
    penalty: float = 0.1,
    layers: Sequence[int] | None = None,
    model: str | None = None,
    pooling: Pooling | None = None,
    mask: Tensor | None = None,
) -> Probe:
    """Fits one probe per layer to states [n, layers, width] and 0/1 labels [n].

    With a `pooling`, the states are [n, tokens, layers, width], and `mask` is as for `pool`.
    `layers` and `model` say where the states came from, and are saved with the probe.
    """
    query = None
    if pooling == "attention":
        query = fit_query(states, kept_tokens(states, mask), labels)
    if pooling:
        states = pool(states, mask, how=pooling, query=query)
    elif mask is not None:
        raise ProbeError("A mask needs a pooling: attention, last or mean.")
    if kind == "logistic":
        weight, bias = fit_logistic(states, labels, [penalty])
    elif kind == "mass-mean":
        weight, bias = fit_mass_mean(states, labels)
    else:
        raise ProbeError(f'Unknown probe kind "{kind}". Available: logistic, mass-mean.')
    names = tuple(map(int, range(len(weight)) if layers is None else layers))
    if len(names) != len(weight):
        raise ProbeError(f"{len(names)} layers are named, but the states have {len(weight)}.")
    return Probe(weight[:, 0], bias[:, 0], names, kind, model, pooling, query)


@torch.no_grad()
def fit_mass_mean(states: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The difference of class means: weight [layers, 1, width] and bias [layers, 1]."""
    x, centre, inverse_scale = _by_layer(states, labels)
    y, _ = balanced(labels.to(x.device))
    positive, negative = x[:, y].mean(1, keepdim=True), x[:, ~y].mean(1, keepdim=True)
    weight = positive - negative
    bias = -(weight * (positive + negative) / 2).sum(-1)
    return for_raw_states(weight, bias, centre, inverse_scale)


@torch.no_grad()
def fit_logistic(
    states: Tensor, labels: Tensor, penalties: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Minimises mean log loss + penalty × |weight|² / 2, by Newton's method.

    Returns weight [layers, penalties, width] and bias [layers, penalties].
    """
    if min(penalties) <= 0:
        raise ProbeError("A logistic probe's penalty must be above 0.")
    x, centre, inverse_scale = _by_layer(states, labels)
    y, mass = balanced(labels.to(x.device))
    x = torch.cat([x, x.new_ones(*x.shape[:2], 1)], dim=-1)  # The last weight is the bias.
    ridge = x.new_tensor(penalties)[:, None].repeat(1, x.shape[-1])
    ridge[:, -1] = 0
    sign = torch.where(y, -1.0, 1.0)

    def loss(w: Tensor, logits: Tensor) -> Tensor:
        data = (mass * softplus(sign * logits)).sum(-1, keepdim=True, dtype=torch.float64)
        return data + _dot(ridge * w, w) / 2

    w = x.new_zeros(len(x), *ridge.shape)
    for _ in range(_NEWTON_STEPS):
        logits = w @ x.mT
        p = torch.sigmoid(logits)
        gradient = (mass * (p - y.float())) @ x + ridge * w
        gradient *= gradient.norm(dim=-1, keepdim=True) > _GRADIENT_TOLERANCE
        if not gradient.any():
            break
        step = _solve(_hessian(x, mass * p * (1 - p), ridge), -gradient)
        change, size = step @ x.mT, torch.ones_like(w[..., :1])
        allowed = loss(w, logits) + 1e-7  # Slack for rounding near the minimum.
        for _ in range(20):
            worse = loss(w + size * step, logits + size * change) > allowed
            if not worse.any():
                break
            size = torch.where(worse, size / 2, size)
        w += size * step
    return for_raw_states(w[..., :-1], w[..., -1], centre, inverse_scale)


def _hessian(x: Tensor, curvature: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda v: (curvature * (v @ x.mT)) @ x + ridge * v


def _solve(multiply: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Conjugate gradients on each system, until its residual has fallen to a tenth."""
    solution, residual, direction = torch.zeros_like(target), target.clone(), target.clone()
    squared = _dot(residual, residual)
    goal = 0.01 * squared
    for _ in range(_CG_STEPS):
        active = squared > goal
        if not active.any():
            break
        product = multiply(direction)
        size = torch.where(active, squared / _dot(direction, product), 0)
        solution += size * direction
        residual -= size * product
        previous, squared = squared, _dot(residual, residual)
        direction = residual + torch.where(active, squared / previous, 0) * direction
    return solution


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _by_layer(states: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Standardised features as [layers, n, width], and each feature's centre and 1 / SD."""
    if states.ndim != 3 or labels.shape != states.shape[:1]:
        raise ProbeError(
            f"Expected states [n, layers, width] and labels [n], but got {list(states.shape)} "
            f"and {list(labels.shape)}."
        )
    require_finite(states)
    return standardise(states.float().transpose(0, 1))
