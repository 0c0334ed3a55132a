"""How much a true score moves from step to step, beyond sampling error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_JUMP = 3.5
"""Standard deviations beyond which a move is a real change, and not wobble."""
_WIDEST = 2
"""In telling a jump, the wobble is taken to be at most so many times the usual one."""
_MEDIAN_SQUARE = 0.455
"""Of a standard normal."""


class Move(NamedTuple):
    """From one window of steps to the next."""

    until: int
    """The later window's last step."""
    size: float
    """Above 0 if it is for the worse."""
    sampling: float
    """Its variance if the true score never moved."""
    exposure: float
    """1/m + 1/n for windows of m and n steps, by which a step's variance reaches it."""


def wobble(moves: Sequence[Move], usual: float) -> float:
    """The variance of one step's true score: what the moves show, less their sampling variance.

    A few noisy moves often show a lot by chance, which would hide a real drop. So more than a
    `usual` standard deviation is believed only as far as it is a standard error above none.
    """
    if not moves:
        return 0.0
    _, sizes, sampling, exposure = np.array(moves).T
    # Start from the lower median, which jumps don't reach. One move alone may itself be a jump.
    guesses = np.sort((sizes**2 / _MEDIAN_SQUARE - sampling) / exposure)
    found = max(float(guesses[(len(moves) - 1) // 2]), 0.0) if len(moves) > 1 else 0.0
    for _ in range(2):
        expected = sampling + min(found, (_WIDEST * usual) ** 2) * exposure
        if not (kept := sizes**2 <= _JUMP**2 * expected).any():
            return 0.0
        # A score that climbs step after step isn't wobbling, and may then have far to fall.
        trend = min(sizes[kept].mean(), 0) if kept.sum() > 1 else 0
        weights = kept * exposure / (sampling + found * exposure + 1e-12) ** 2
        weights /= weights @ exposure
        found = max(float(weights @ ((sizes - trend) ** 2 - sampling)), 0.0)
    # A square's variance is twice its mean squared, and neighbours share a window, which adds half.
    return max(found - float(3 * weights**2 @ sampling**2) ** 0.5, min(found, usual**2))
