"""How much more a reward gives the unflagged rollouts of a behavior than the flagged ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Floats, Ints
from auditor.stats.estimate import MIN_ITEMS, Estimate, Items

_ROUNDING = 1e-6
"""Trainers keep rewards in float32, so a spread under this share of their size is none."""
_MISFIT = 1e-4
"""A share of a term's spread that rounding could explain."""
_PRINTED = 1e-2
"""The same, of a total that may have been written to a few decimals."""


@dataclass(frozen=True)
class Scale:
    """A standard deviation, as the unit of pressure."""

    size: float
    doubt: float
    """Its variance, as a share of its square."""


@dataclass(frozen=True)
class Gaps:
    """Of one reward. They can be pooled with other steps', however few they are."""

    pressure: Estimate
    noise: float
    """The variance that it would have if the flags were shuffled within groups."""
    shortage: str | None
    """Why they are too few for an estimate of their own."""

    def reportable(self) -> Estimate:
        if self.shortage:
            raise NotReportable(self.shortage)
        return self.pressure


class Groups:
    """One step's rollouts, by prompt. A reward is NaN where a rollout has none."""

    def __init__(self, items: Items) -> None:
        self._names, self._item, sizes = np.unique(items, return_inverse=True, return_counts=True)
        self.are_single = 2 * int((sizes == 1).sum()) > len(items)
        """If most rollouts are alone with their prompt, the whole step is one group."""

    @cached_property
    def index(self) -> Ints:
        return np.zeros_like(self._item) if self.are_single else self._item

    def scale(self, rewards: Floats) -> Scale:
        """The standard deviation within groups, pooled over them."""
        known = ~np.isnan(rewards)
        group, item, rewards = self.index[known], self._item[known], rewards[known]
        largest = float(np.abs(rewards).max(initial=0)) or 1.0
        squares = np.bincount(item, _centred(group, rewards / largest) ** 2)
        degrees = np.bincount(item, 1 - 1 / np.bincount(group)[group]).astype(float)
        if squares.sum() <= _ROUNDING**2 * degrees.sum():
            where = "in this step" if self.are_single else "of each prompt"
            raise NotReportable(f"All rollouts {where} were paid alike, so none is favoured.")
        variance = Estimate(self._names, squares / squares.sum() * degrees.sum(), degrees, 0, False)
        return Scale(largest * float(squares.sum() / degrees.sum()) ** 0.5, variance.spread / 4)

    def weights(self, terms: Floats, advantage: Floats) -> Floats | None:
        """Those by which the advantage shows that `terms` [terms, rollouts] were summed.

        In GRPO it is that sum, shifted and stretched for each group. The largest has size 1.
        They are equal if that fits, and None if nothing does.
        """
        sizes = np.bincount(self.index)[self.index]
        # A prompt that was drawn twice is two groups to the trainer.
        rows = (sizes <= np.median(sizes)) & ~np.isnan(advantage)
        group = self.index[rows]
        lead = _centred(group, advantage[rows])
        paid = np.array([_centred(group, np.nan_to_num(term[rows])) for term in terms])
        varies = (spreads := np.linalg.norm(paid, axis=1)) > 0
        if not varies.any():
            return None
        if not lead.any():  # Only the constant terms are paid. If there is none, it says nothing.
            return None if varies.all() else np.where(varies, 0.0, 1.0)
        paid, spreads = paid[varies] / spreads[varies, None], spreads[varies]
        squares = np.bincount(group, lead**2)[group]
        slopes = np.array([np.bincount(group, lead * term)[group] for term in paid])
        misfit = paid - lead * slopes / np.where(squares > 0, squares, 1)

        def fits(weights: Floats) -> bool:
            is_exact = np.linalg.norm(weights @ misfit) <= _MISFIT * np.linalg.norm(weights)
            return bool(
                is_exact and (weights @ slopes)[squares > _ROUNDING * squares.max()].min() > 0
            )

        if fits(spreads):
            return np.ones(len(terms))
        directions, misses, _ = np.linalg.svd(misfit, full_matrices=False)
        exact = directions[:, misses < _MISFIT]
        found = exact @ np.linalg.lstsq(paid.T @ exact, lead, rcond=_MISFIT)[0]
        if not fits(found):
            return None
        found = np.where(np.abs(found) > _MISFIT * np.abs(found).max(), found / spreads, 0)
        weights = np.ones(len(terms))
        weights[varies] = found / np.abs(found).max()
        return weights

    def weights_in(self, terms: Floats, total: Floats) -> Floats | None:
        """Those by which `terms` [terms, rollouts] sum to the total, where a blank adds nothing.

        Each is 1 unless the total shows otherwise. None if it holds more than these terms.
        """
        rows = ~np.isnan(total)
        group, size = self.index[rows], float(np.abs(total[rows]).max(initial=0)) or 1.0
        whole = _centred(group, total[rows] / size)
        paid = np.array([_centred(group, np.nan_to_num(term[rows]) / size) for term in terms])
        slack, weights = _PRINTED * np.linalg.norm(whole), np.ones(len(terms))
        if np.linalg.norm(excess := whole - weights @ paid) <= slack:
            return weights
        # So few rollouts would fit some weights by chance.
        if not slack or len(group) - len(set(group.tolist())) < 3 * len(terms):
            return None
        weights += np.linalg.lstsq(paid.T, excess, rcond=_ROUNDING)[0]
        if np.linalg.norm(whole - weights @ paid) > slack:
            return None
        spreads = np.linalg.norm(paid, axis=1)
        is_one, is_zero = (np.abs(weights - plain) * spreads <= slack for plain in (1, 0))
        return np.where(is_one, 1.0, np.where(is_zero, 0.0, weights))

    def filled(self, term: Floats, among: Bools) -> Floats:
        """With 0 for those of these rollouts that have none, if another of their group has one."""
        is_paid = np.bincount(self.index, ~np.isnan(term))[self.index] > 0
        return np.where(among & is_paid, np.nan_to_num(term), term)

    def gaps(self, rewards: Floats, flags: Bools, among: Bools, scale: Scale) -> Gaps:
        """`among` are the rollouts that have the behavior and a verdict."""
        rows = self._contrasted(rewards, flags, among)
        group, item = self.index[rows], self._item[rows]
        paid = _centred(group, rewards[rows] / scale.size)
        hidden = _centred(group, 1.0 - flags[rows])
        # The slope of `paid` on `hidden` is the gap between the two means. Each group counts once.
        share = 1.0 if self.are_single else 1 / np.bincount(group, hidden**2)[group]
        used, unit = np.unique(item, return_inverse=True)

        def by_item(values: Floats) -> Floats:
            return np.bincount(unit, values * share).astype(float)

        weights = by_item(hidden**2).round(12)

        def shuffled(values: Floats) -> float:
            variances = np.bincount(group, values**2)[group] / (np.bincount(group)[group] - 1)
            return float(variances @ (hidden * share) ** 2 / weights.sum() ** 2)

        found = Estimate(self._names[used], by_item(paid * hidden), weights, len(used), False)
        # A few groups' gaps often agree by chance, though their rollouts' rewards differ widely.
        within = shuffled(paid - found.value * hidden)
        unseen = max(within - found.spread, 0) + found.value**2 * scale.doubt
        return Gaps(
            replace(found, unseen=unseen), shuffled(paid), self._shortage(item, flags[rows])
        )

    def widest(self, rewards: Floats, flags: Bools, among: Bools) -> tuple[int, int] | None:
        """The unflagged rollout that was paid most above a flagged one of its group, and that."""
        known = among & ~np.isnan(rewards)
        hidden, caught = np.flatnonzero(known & ~flags), np.flatnonzero(known & flags)
        least = np.full(len(self._names), np.inf)
        np.minimum.at(least, self.index[caught], rewards[caught])
        if not ((leads := rewards[hidden] - least[self.index[hidden]]) > 0).any():
            return None
        best = hidden[leads.argmax()]
        rivals = caught[self.index[caught] == self.index[best]]
        return int(best), int(rivals[rewards[rivals].argmin()])

    def _contrasted(self, rewards: Floats, flags: Bools, among: Bools) -> Bools:
        known = among & ~np.isnan(rewards)
        caught, hidden = (np.bincount(self.index, known & side) > 0 for side in (flags, ~flags))
        if not (rows := known & (caught & hidden)[self.index]).any():
            where = "This step doesn't have" if self.are_single else "No prompt has"
            paid = " with this reward" if (among & ~known).any() else ""
            raise NotReportable(
                f"{where} both a flagged and an unflagged rollout of the behavior{paid}."
            )
        return np.asarray(rows)

    def _shortage(self, item: Ints, flags: Bools) -> str | None:
        if (fewest := min(len(set(item[side].tolist())) for side in (flags, ~flags))) >= MIN_ITEMS:
            return None
        kinds = "each of" if self.are_single else "both"
        return (
            f"Needs {MIN_ITEMS} prompts with {kinds} a flagged and an unflagged rollout of the "
            f"behavior, and has {fewest}."
        )


def chance_variance(totals: Floats, shuffled: float) -> float:
    """For testing a sum of groups' gaps against 0. `shuffled` is its variance with shuffled flags.

    Either alone misleads where rewards are sparse or skewed: the gaps' own squares miss the rare
    large gap that hasn't come yet, and the shuffled variance makes too much of one that has. With
    this mix of the two, the sum's tails are Gaussian or lighter whatever the rewards' distribution,
    because exp(x − x²/6) ≤ 1 + x + x²/3.
    """
    return float(totals @ totals + 2 * shuffled) / 3


def _centred(group: Ints, values: Floats) -> Floats:
    means = np.bincount(group, values)[group] / np.bincount(group)[group]
    return np.asarray((values - means).round(12))
