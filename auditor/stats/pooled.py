"""Pools per-item sums over steps, in constant space, and compares two such pools.

Items are held in numbered slots. A slot is the independent unit, so an item that comes back at a
later step stays paired with itself, and counts once. Items that share a slot cost some degrees of
freedom, and bias nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy.special import ndtri, stdtrit

from auditor.core.records import Bools, Floats
from auditor.stats.change import Change
from auditor.stats.estimate import Estimate

SLOTS = 1024


@dataclass(frozen=True)
class Tally:
    """The sums behind one ratio, `total` / `weight`."""

    rows: Floats
    """[3, n]: slots, totals and weights. A slot may come more than once."""
    total: float
    weight: float
    visits: float
    """The items behind it, counting one again at each step."""
    unseen: float
    """The variance of `total` that the spread between items doesn't show."""
    share: bool

    @classmethod
    def of(cls, rows: Floats, visits: float, unseen: float, share: bool) -> "Tally":
        _, total, weight = rows.sum(axis=1).tolist()
        return cls(rows, total, weight, visits, unseen, share)


def pool(tallies: Sequence[Tally], among: Bools | None = None) -> Tally:
    """With one row for each slot. `among` marks the slots to keep."""
    slots, totals, weights = np.concatenate([tally.rows for tally in tallies], axis=1)
    index = slots.astype(int)
    is_used = np.bincount(index, minlength=SLOTS) > 0
    used = np.flatnonzero(is_used if among is None else is_used & among)
    rows = np.array([used, *(np.bincount(index, x, SLOTS)[used] for x in (totals, weights))])
    kept = 1.0 if among is None else float(rows[2].sum() / weights.sum())
    visits, unseen = sum(t.visits for t in tallies), sum(t.unseen for t in tallies)
    return Tally.of(rows, visits * kept, unseen * kept, all(t.share for t in tallies))


@dataclass(frozen=True)
class _Factor:
    """One pooled ratio's part in the error of a product of them."""

    tally: Tally
    value: float
    slope: float
    influence: Floats
    """[SLOTS]"""
    slots: float
    """The effective number."""

    @property
    def unseen(self) -> float:
        return self.slope**2 * self.tally.unseen / self.tally.weight**2

    @property
    def spread(self) -> float:
        return float(self.influence @ self.influence)

    @property
    def trials(self) -> float:
        """The independent yes-or-no trials that would give this variance."""
        spread, binomial = self.spread, self.slope**2 * self.value * (1 - self.value)
        return max(self.tally.visits, binomial / spread if spread > 1e-18 else 0)


@dataclass(frozen=True)
class PooledChange(Change):
    shares: tuple[tuple[float, float, float], ...] = ()
    """Each share's slope, trials, and distance from the end that it would have to move away from
    for there to be no loss."""

    def margin(self, alpha: float) -> float:
        # Thirty hacks that were all caught show no spread, yet the true share may be well below 1.
        # So wherever Wilson's bound reaches further than the normal one, the excess is added.
        z, variance = -float(ndtri(alpha)), self.stderr**2
        for slope, trials, p in self.shares:
            k = z * z / trials
            reach = (p + k / 2 + (k * p * (1 - p) + k * k / 4) ** 0.5) / (1 + k) - p
            variance += slope**2 * max((reach / z) ** 2 - p * (1 - p) / trials, 0)
        return -float(stdtrit(self.degrees, alpha)) * float(variance**0.5)


def pooled_change(before: Sequence[Tally], after: Sequence[Tally], worse: int) -> PooledChange:
    """In a product of ratios, each from `pool`. `worse` is the sign of a change for the worse."""
    sides = _factors(before), _factors(after)
    errors = [old.influence - new.influence for old, new in zip(*sides, strict=True)]
    degrees = [max(min(old.slots, new.slots) - 1, 1) for old, new in zip(*sides, strict=True)]
    spreads = [float(error @ error) + 1e-18 for error in errors]
    # Satterthwaite's: the factor that brings the most error sets the degrees of freedom.
    degree = sum(spreads) ** 2 / sum(s * s / d for s, d in zip(spreads, degrees, strict=True))
    error = np.sum(errors, axis=0)
    variance = float(error @ error) * (degree + 1) / degree
    variance += sum(factor.unseen for side in sides for factor in side)
    shares = tuple(
        (factor.slope, factor.trials, factor.value if toward > 0 else 1 - factor.value)
        for side, toward in zip(sides, (worse, -worse), strict=True)
        for factor in side
        if factor.tally.share
    )
    first, second = (prod(factor.value for factor in side) for side in sides)
    return PooledChange(first, second, variance**0.5, degree, 0, False, bool(shares), shares)


def pooled_estimate(ratios: Sequence[Tally]) -> Estimate:
    """Of their product. Each is from `pool`."""
    factors, weights = _factors(ratios), np.zeros(SLOTS)
    for tally in ratios:
        weights[tally.rows[0].astype(int)] += tally.rows[2] / tally.weight**2
    value, influence = prod(f.value for f in factors), np.sum([f.influence for f in factors], 0)
    found = Estimate.linearised(np.arange(SLOTS), value, influence, weights)
    return replace(found, share=ratios[0].share, unseen=sum(f.unseen for f in factors))


def _factors(ratios: Sequence[Tally]) -> list[_Factor]:
    values = [tally.total / tally.weight for tally in ratios]
    values = [min(max(v, 0), 1) if t.share else v for v, t in zip(values, ratios, strict=True)]
    found = []
    for n, (tally, value) in enumerate(zip(ratios, values, strict=True)):
        slope, (slots, totals, weights) = prod(values[:n] + values[n + 1 :]), tally.rows
        influence = np.zeros(SLOTS)
        influence[slots.astype(int)] = (totals - value * weights) * (slope / tally.weight)
        found.append(_Factor(tally, value, slope, influence, tally.weight**2 / (weights @ weights)))
    return found
