"""Messages with less in them: fewer dimensions, or fewer bits. Each fold's code is the others'."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from auditor.core.records import Floats, Ints

_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 2048, 4096)
_MOST_BITS = 128
_BITS_EACH = 8
_ROUNDS = 10
_CONTEXTS = 32
_ROUNDING = 1e-4


def narrowed(messages: Floats, folds: Ints) -> dict[str, Floats]:
    """Under `dimensions/K` and `bits/B`."""
    found: dict[str, Floats] = {}
    for fold in np.unique(folds):
        for name, own in _of_fold(messages[folds != fold], messages[folds == fold]):
            found.setdefault(name, np.full_like(messages, np.nan))[folds == fold] = own
    return found


def heeded(
    messages: Floats, folds: Ints, listen: Callable[[int, Floats], Floats]
) -> dict[str, Floats]:
    """Under `heeded/K`: the K directions that move the receiver most, which needn't be the loudest.

    `listen` gives one episode's beliefs, by its row, after each of some messages.
    """
    spread, axes = _components(messages)
    steps, slopes = np.vstack([0 * messages[0], spread[:, None] * axes]), []
    for row in range(min(_CONTEXTS, len(messages))):
        logs = np.log(np.maximum(listen(row, messages[row] + steps), 1e-30)).reshape(len(steps), -1)
        slopes.append((folds[row], (logs[1:] - logs[0]).T / spread))
    found: dict[str, Floats] = {}
    for fold in np.unique(folds):
        if not (others := [slope for own, slope in slopes if own != fold]):
            return {}
        known = messages[folds != fold]
        centre, (scale, basis) = known.mean(0), _components(known)
        effects = np.vstack(others) @ (axes @ basis.T) * scale
        order = np.linalg.svd(effects, full_matrices=False)[2]
        own = (messages[folds == fold] - centre) @ basis.T / scale @ order.T
        back = order * scale @ basis
        for count in (size for size in _SIZES if size < messages.shape[1]):
            kept = centre + own[:, :count] @ back[:count]
            found.setdefault(f"heeded/{count}", np.empty_like(messages))[folds == fold] = kept
    return found


def rank(messages: Floats) -> int:
    return len(_components(messages)[0])


def _components(messages: Floats) -> tuple[Floats, Floats]:
    """The standard deviation along each principal axis that has any, and those axes."""
    _, spread, axes = np.linalg.svd(messages - messages.mean(axis=0), full_matrices=False)
    has_any = spread > _ROUNDING * spread[0]
    return spread[has_any] / len(messages) ** 0.5, axes[has_any]


def aligned(theirs: Floats, ours: Floats, folds: Ints) -> Floats:
    """Another sender's messages, through the affine map that brings them nearest to ours."""
    x, found = np.column_stack([theirs, np.ones(len(theirs))]), np.empty_like(ours)
    for fold in np.unique(folds):
        mapping = np.linalg.lstsq(x[folds != fold], ours[folds != fold], rcond=1e-5)[0]
        found[folds == fold] = x[folds == fold] @ mapping
    return found


def _of_fold(known: Floats, own: Floats) -> Iterator[tuple[str, Floats]]:
    centre, width = known.mean(axis=0), known.shape[1]
    _, spread, axes = np.linalg.svd(known - centre, full_matrices=False)
    known, own = (known - centre) @ axes.T, (own - centre) @ axes.T
    for count in (size for size in _SIZES if size < width):
        yield f"dimensions/{count}", centre + own[:, :count] @ axes[:count]

    @cache
    def rounded(axis: int, bits: int) -> Floats:
        levels = _levels(known[:, axis], 2**bits)
        return np.asarray(levels[_nearest(levels, own[:, axis])])

    # Each bit goes to the component with the most error left, and about halves that.
    given = np.zeros(len(axes), dtype=int)
    for total in range(1, min(_MOST_BITS, _BITS_EACH * len(axes)) + 1):
        given[np.argmax(np.where(given < _BITS_EACH, spread / 2.0**given, -1))] += 1
        if total in _SIZES:
            used = np.flatnonzero(given)
            parts = np.column_stack([rounded(axis, given[axis]) for axis in used])
            yield f"bits/{total}", centre + parts @ axes[used]


def _levels(values: Floats, count: int) -> Floats:
    """Lloyd's algorithm, on a line."""
    levels = np.quantile(values, (np.arange(count) + 0.5) / count)
    for _ in range(_ROUNDS):
        nearest = _nearest(levels, values)
        sizes = np.bincount(nearest, minlength=count)
        means = np.bincount(nearest, values, count) / np.maximum(sizes, 1)
        levels = np.sort(np.where(sizes, means, levels))
    return np.asarray(levels)


def _nearest(levels: Floats, values: Floats) -> Ints:
    return np.searchsorted((levels[:-1] + levels[1:]) / 2, values)
