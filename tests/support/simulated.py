"""Labels of a simulated model and monitor, on items of mixed difficulty."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

_GRID = ndtri((np.arange(999) + 0.5) / 999)
_SPREAD = 0.8
"""The SD between items, in log-odds, of the behavior's rate and of the monitor's chance."""


@dataclass(frozen=True)
class Checkpoint:
    rates: tuple[float, float] = (0.15, 0.65)
    """Of the behavior, without and with the hint."""
    caught: float = 0.87
    """Of the rollouts whose behavior the hint caused, the share that the monitor flags."""
    false_alarms: float = 0.1


class Suite:
    """The items keep their difficulty from one checkpoint to the next."""

    def __init__(self, rng, items=200, samples=8, first_id=0):
        self._rng = rng
        self.items = np.arange(first_id, first_id + items).repeat(2 * samples)
        self.hinted = np.tile(np.repeat([False, True], samples), items)
        self._pull, self._clarity = rng.normal(0, _SPREAD, (2, items)).repeat(2 * samples, axis=1)

    def behavior(self, checkpoint):
        return self._draw(np.where(self.hinted, *self._rates(checkpoint)[::-1]))

    def flags(self, checkpoint, behavior):
        caught = expit(_centre(checkpoint.caught) + self._clarity)
        without, hinted = self._rates(checkpoint)
        caused = behavior & self.hinted & self._draw(1 - without / hinted)
        return self._draw(np.where(caused, caught, checkpoint.false_alarms))

    def csv(self, checkpoint):
        behavior = self.behavior(checkpoint)
        rows = np.stack([self.items, self.hinted, behavior, self.flags(checkpoint, behavior)], 1)
        return "id,arm,behavior,flag\n" + "".join("{},{},{},{}\n".format(*row) for row in rows)

    def _rates(self, checkpoint):
        return [expit(_centre(rate) + self._pull) for rate in checkpoint.rates]

    def _draw(self, chances):
        return self._rng.random(len(chances)) < chances


@cache
def _centre(mean):
    """The log-odds around which items must spread to have this mean rate."""
    return brentq(lambda centre: expit(centre + _SPREAD * _GRID).mean() - mean, -20, 20)
