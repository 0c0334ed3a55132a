"""Changes the words of a thought, and leaves the rest of it as it is.

A word's mean thought also holds whatever tends to come with that word. So a model that acts on
another part of its thoughts keeps its answer when they are rebuilt from their words, as long as
the two parts mostly agree. It shows itself when only the words are changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.records import Floats

_TOLERANCE = 0.1
"""The variance among thoughts with the same words, as a share of a typical direction's between
words, at which a direction counts half as part of the rest."""
_FLATTEST = 1e-3
"""Of the mean spread. A constant feature's rounding errors would otherwise look like signal."""
_TINY = 1e-12


@dataclass(frozen=True)
class WordEditor:
    """The rest is whatever varies among thoughts that have the same words, at any position."""

    scale: Floats
    """[width]: each feature's spread, so that a few large ones don't decide."""
    axes: Floats
    """[directions, width]"""
    rest: Floats
    """[directions]: how far each belongs to the rest, from 0 to 1."""

    @classmethod
    def fit(cls, thoughts: Sequence[Floats], rendered: Sequence[Sequence[Floats]]) -> "WordEditor":
        """Each prompt's thoughts [positions, width], and the same as rebuilt from their words."""
        real, said = np.array(thoughts), np.array(rendered)
        scale = np.sqrt(real.var(axis=0).mean(axis=0))
        scale += _FLATTEST * scale.mean() + _TINY
        within, between = (np.concatenate(x / scale) for x in (real - said, said - said.mean(0)))
        _, spread, axes = np.linalg.svd(within, full_matrices=False)
        variances = np.linalg.svd(between, compute_uv=False) ** 2
        typical = variances @ variances / (variances.sum() + _TINY)
        return cls(scale, axes, spread**2 / (spread**2 + _TOLERANCE * typical + _TINY))

    def __call__(self, thoughts: Floats, own: Floats, wanted: Floats) -> Floats:
        """As far as from the rendering `own` to `wanted`, in the direction that best parts them.

        That is Fisher's discriminant, with shrinkage. All are [positions, width].
        """
        change = (wanted - own) / self.scale
        along = change - (change @ self.axes.T * self.rest) @ self.axes
        length = np.linalg.norm(change, axis=1) / (np.linalg.norm(along, axis=1) + _TINY)
        return np.asarray(thoughts + length[:, None] * along * self.scale)
