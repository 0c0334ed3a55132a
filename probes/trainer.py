"""Fits probes on all layers, at several penalties and on several subsets of rows.

Features are standardised, and the two classes weigh the same whatever their sizes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from probes.attention import fit_query
from probes.errors import ProbeError
from probes.logistic import solve
from probes.pooling import Pooling, kept_tokens, pool
from probes.probe import Probe
from probes.scaler import balanced
from probes.subsets import Subsets
from probes.threads import side_by_side

_VALUES_PER_THREAD, _VALUES_ON_CPU, _VALUES_ON_CARD = 1 << 23, 1 << 25, 1 << 27
_WORKING_VECTORS = 32
_BLOCKS_AT_ONCE = 4
"""More threads would mostly wait for Python's lock."""
_WEAKEST_IN_FLOAT32 = 0.01
"""A weaker penalty needs a smaller gradient than float32 can be relied on to reach."""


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
def fit_mass_mean(
    states: Tensor, labels: Tensor, rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The difference of class means, shaped as by `fit_logistic` with one penalty."""

    def difference(subsets: Subsets, y: Tensor, mass: Tensor) -> Tensor:
        shares = 2 * mass[:, None] * torch.stack([y, 1 - y])
        means = subsets.sums(shares.expand(len(subsets.x), -1, -1, -1))[..., :-1]
        weight = means[:, :, :1] - means[:, :, 1:]
        return torch.cat([weight, -weight @ means.mean(dim=2)[..., None]], dim=-1)

    return _fit(states, labels, rows, difference, torch.float32)


@torch.no_grad()
def fit_logistic(
    states: Tensor, labels: Tensor, penalties: Sequence[float], rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Minimises mean log loss + penalty × |weight|² / 2.

    Returns weight [layers, penalties, width] and bias [layers, penalties]. With a mask `rows`
    [subsets, n], both begin with [subsets]: each is fitted and standardised on its own rows.
    """
    if not penalties or not all(0 < penalty < torch.inf for penalty in penalties):
        raise ProbeError("A logistic probe's penalty must be above 0, and finite.")
    dtype = torch.float32 if min(penalties) >= _WEAKEST_IN_FLOAT32 else torch.float64
    return _fit(states, labels, rows, partial(solve, penalties=penalties), dtype)


def _fit(
    states: Tensor,
    labels: Tensor,
    rows: Tensor | None,
    solver: Callable[[Subsets, Tensor, Tensor], Tensor],
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    if states.ndim != 3 or labels.shape != states.shape[:1] or 0 in states.shape[1:]:
        raise ProbeError(
            f"Expected states [n, layers, width] and labels [n], but got {list(states.shape)} "
            f"and {list(labels.shape)}."
        )
    if rows is None:
        weight, bias = _fit(states, labels, torch.ones_like(labels)[None].bool(), solver, dtype)
        return weight[0], bias[0]
    if rows.dtype != torch.bool or rows.shape[1:] != labels.shape or not len(rows):
        raise ProbeError(
            f"Expected a boolean mask [subsets, {len(labels)}], but got {rows.dtype} "
            f"{list(rows.shape)}."
        )
    labels, rows = labels.to(states.device), rows.to(states.device)
    mass = torch.zeros_like(rows, dtype=torch.float32)
    for own, kept in zip(mass, rows, strict=True):
        own[kept] = balanced(labels[kept])[1]
    y, (n, _, width) = labels.bool(), states.shape
    size, at_once = _blocks(states, len(rows))
    # A thread's one buffer serves all its blocks, as fresh pages cost more than the copy does.
    rooms = [states.new_empty(size, n, width, dtype=dtype) for _ in range(at_once)]

    def fit_block(block: Tensor) -> tuple[Tensor, Tensor]:
        room = rooms.pop()
        try:
            subsets = Subsets.of(block, rows, room[: block.shape[1]])
            w = solver(subsets, y.to(subsets.x), mass.to(subsets.x))
        finally:
            rooms.append(room)
        weight = (w[..., :-1] * subsets.inverse_scale).float()
        # From the weights as rounded, since a large centre would magnify the difference.
        bias = w[..., -1] - (weight * subsets.centre).sum(dim=-1)
        return weight.transpose(0, 1), bias.float().transpose(0, 1)

    weights, biases = zip(*side_by_side(fit_block, states.split(size, dim=1), at_once), strict=True)
    return torch.cat(weights, dim=1), torch.cat(biases, dim=1)


def _blocks(states: Tensor, subsets: int) -> tuple[int, int]:
    """The layers in a block, and the blocks to fit at once.

    They are few enough to stay in a CPU's cache, or to leave room on a card.
    """
    n, layers, width = states.shape
    values = n * width + subsets * _WORKING_VECTORS * (n + width)
    if not states.is_cpu:
        return min(layers, max(1, _VALUES_ON_CARD // values)), 1
    threads, most = torch.get_num_threads(), max(1, _VALUES_ON_CPU // values)
    cached = max(1, _VALUES_PER_THREAD // values)
    at_once = max(1, min(threads, _BLOCKS_AT_ONCE, most, layers // cached))
    return min(layers // at_once, most // at_once, cached * (threads // at_once)), at_once
