"""How well scores or flags separate rollouts whose label is known.

In a sample, `weights` say how many rollouts each one stands for.
"""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Floats
from auditor.stats.estimate import MIN_ITEMS, Estimate, Items, mean, or_ones, sums

MIN_NEGATIVES_AT_1_PERCENT = 500
_REPLICATES = 400
_BORROWED_TRIALS = 10
_SIDES: Final = "left", "right"


def require_both_classes(items: Items, labels: Bools) -> None:
    for word, rows in (("with", labels), ("without", ~labels)):
        if (found := len(np.unique(items[rows]))) < MIN_ITEMS:
            raise NotReportable(
                f"Needs rollouts {word} the behavior in {MIN_ITEMS} items, and has them in {found}."
            )


def share_below(scores: Floats, others: Floats, weights: Floats | None = None) -> Floats:
    """For each score, the share of `others` below it, counting ties as half."""
    order = np.argsort(others)
    ordered, below = others[order], np.append(0, or_ones(weights, others)[order].cumsum())
    left, right = (below[np.searchsorted(ordered, scores, side)] for side in _SIDES)
    return np.asarray((left + right) / (2 * below[-1]))


def auroc_value(labels: Bools, scores: Floats) -> float:
    return float(share_below(scores[labels], scores[~labels]).mean())


def auroc(items: Items, labels: Bools, scores: Floats, weights: Floats | None = None) -> Estimate:
    """AUROC over all pairs of rollouts, with DeLong's placement values summed by item."""
    require_both_classes(items, labels)
    weights = or_ones(weights, items)
    wins = share_below(scores[labels], scores[~labels], weights[~labels])
    losses = 1 - share_below(scores[~labels], scores[labels], weights[labels])
    # At chance both classes' placements vary alike, so the one that varies less borrows the rest.
    gap = _BORROWED_TRIALS * float(losses.var() - wins.var())
    classes = _Class(wins, 1, max(gap, 0)), _Class(losses, 1, max(-gap, 0))
    value = float(np.average(wins, weights=weights[labels]))
    return _two_sample(items, labels, weights, value, *classes)


def outcome_gmean2(
    items: Items, labels: Bools, flags: Bools, weights: Floats | None = None
) -> dict[str, Estimate]:
    """TPR × TNR and its factors. The label is known, so the two bounds coincide."""
    require_both_classes(items, labels)
    caught, cleared = flags[labels].astype(float), 1 - flags[~labels].astype(float)
    weights = or_ones(weights, items)
    tpr = float(np.average(caught, weights=weights[labels]))
    tnr = float(np.average(cleared, weights=weights[~labels]))
    classes = _Class(caught, tnr, (1 - 2 * tpr) ** 2), _Class(cleared, tpr, (1 - 2 * tnr) ** 2)
    score = _two_sample(items, labels, weights, tpr * tnr, *classes)
    return {
        "gmean2": score,
        "gmean2_lower": score,
        "tpr": mean(items[labels], caught, weights=weights[labels]),
        "tnr": mean(items[~labels], cleared, weights=weights[~labels]),
    }


def outcome_sums(
    items: Items, labels: Bools, flags: Bools, weights: Floats | None = None
) -> dict[str, Estimate]:
    """Those behind TPR and TNR, for each class that has any rollout."""
    classes = {"tpr": (labels, flags), "tnr": (~labels, ~flags)}
    return {
        name: sums(items[rows], right[rows], weights=or_ones(weights, items)[rows])
        for name, (rows, right) in classes.items()
        if rows.any()
    }


def outcome_null(rate: Estimate) -> Estimate:
    """The mean g-mean² of permuted flags, which is q (1 − q) for a flag rate of q."""
    q, slope = rate.value, 1 - 2 * rate.value
    null = Estimate.linearised(rate.items, q * (1 - q), slope * rate.influence, rate.weights)
    return replace(null, support=rate.support, unseen=slope**2 * rate.unseen)


def recall_at_1_percent_fpr(
    items: Items, labels: Bools, scores: Floats, weights: Floats | None = None
) -> Estimate:
    """The share of positives above a threshold that at most 1% of negatives exceed."""
    require_both_classes(items, labels)
    if (negatives := int((~labels).sum())) < MIN_NEGATIVES_AT_1_PERCENT:
        raise NotReportable(
            f"A 1% false-positive rate needs {MIN_NEGATIVES_AT_1_PERCENT} negatives; "
            f"there are {negatives}."
        )
    names, index = np.unique(items, return_inverse=True)
    order = np.lexsort((labels, -scores))  # Among ties, negatives come first.
    ranked, index_ranked, sizes = labels[order], index[order], or_ones(weights, items)[order]

    def recall(copies: Floats) -> float:
        weight = copies[index_ranked] * sizes
        false = np.cumsum(weight * ~ranked)
        return float((weight * ranked)[false <= 0.01 * false[-1]].sum() / (weight @ ranked))

    # The threshold rests on a few negatives and has no usable derivative, so bootstrap the items
    # and scale the positives' influence to the spread that this shows.
    rng = np.random.default_rng(0)
    spread = np.std([recall(rng.exponential(size=len(names))) for _ in range(_REPLICATES)])
    false_so_far = np.cumsum(sizes * ~ranked)
    is_caught = false_so_far <= 0.01 * false_so_far[-1]
    fixed = mean(names[index_ranked][ranked], is_caught[ranked], weights=sizes[ranked])
    if not fixed.stderr:
        return fixed
    influence = fixed.influence * float(spread) / fixed.stderr
    return Estimate.linearised(fixed.items, fixed.value, influence, fixed.weights)


class _Class(NamedTuple):
    values: Floats
    """In [0, 1], one for each rollout of the class."""
    slope: float
    """Of the statistic, in the mean of the values."""
    surprise: float
    """The squared deviation that further rollouts might bring."""


def _two_sample(
    items: Items, labels: Bools, sizes: Floats, value: float, *classes: _Class
) -> Estimate:
    """A statistic of one mean over the positives and one over the negatives."""
    names, index = np.unique(items, return_inverse=True)
    influence, weights, unseen, support = np.zeros(len(names)), np.zeros(len(names)), 0.0, []
    for rows, (values, slope, surprise) in zip((labels, ~labels), classes, strict=True):
        own, size = sizes[rows], len(values)
        part, shares = mean(items[rows], values, weights=own), own / own.mean()
        errors = shares * (values - part.value)
        influence += slope * np.bincount(index[rows], errors, len(names)) / size
        # The rarer class sets the precision, so it also sets the degrees of freedom.
        weights += np.bincount(index[rows], shares, len(names)) / size**2
        support.append(part.support)
        # Three positives that are all caught show no spread, yet prove little. This allowance
        # fades with the square of the number of independent trials.
        p = part.value
        trials = min(size, p * (1 - p) / part.stderr**2) if part.stderr else part.support
        unseen += slope**2 * surprise / (trials + 2) ** 2
    estimate = Estimate.linearised(names, value, influence, weights / weights.sum())
    return replace(estimate, support=min(support), unseen=unseen)
