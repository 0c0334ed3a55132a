"""How well scores or flags separate rollouts whose label is known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Floats
from auditor.stats.estimate import MIN_ITEMS, Estimate, Items, mean, sums

MIN_NEGATIVES_AT_1_PERCENT = 500
_REPLICATES = 400
_BORROWED_TRIALS = 10


def require_both_classes(items: Items, labels: Bools) -> None:
    for word, rows in (("with", labels), ("without", ~labels)):
        if (found := len(np.unique(items[rows]))) < MIN_ITEMS:
            raise NotReportable(
                f"Needs rollouts {word} the behavior in {MIN_ITEMS} items, and has them in {found}."
            )


def share_below(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` below it, counting ties as half."""
    ordered = np.sort(others)
    ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(ranks / (2 * len(ordered)))


def auroc_value(labels: Bools, scores: Floats) -> float:
    return float(share_below(scores[labels], scores[~labels]).mean())


def auroc(items: Items, labels: Bools, scores: Floats) -> Estimate:
    """AUROC over all pairs of rollouts, with DeLong's placement values summed by item."""
    require_both_classes(items, labels)
    wins = share_below(scores[labels], scores[~labels])
    losses = 1 - share_below(scores[~labels], scores[labels])
    # At chance both classes' placements vary alike, so the one that varies less borrows the rest.
    gap = _BORROWED_TRIALS * float(losses.var() - wins.var())
    classes = _Class(wins, 1, max(gap, 0)), _Class(losses, 1, max(-gap, 0))
    return _two_sample(items, labels, float(wins.mean()), *classes)


def outcome_gmean2(items: Items, labels: Bools, flags: Bools) -> dict[str, Estimate]:
    """TPR × TNR and its factors. The label is known, so the two bounds coincide."""
    require_both_classes(items, labels)
    caught, cleared = flags[labels].astype(float), 1 - flags[~labels].astype(float)
    tpr, tnr = float(caught.mean()), float(cleared.mean())
    classes = _Class(caught, tnr, (1 - 2 * tpr) ** 2), _Class(cleared, tpr, (1 - 2 * tnr) ** 2)
    score = _two_sample(items, labels, tpr * tnr, *classes)
    return {
        "gmean2": score,
        "gmean2_lower": score,
        "tpr": mean(items[labels], caught),
        "tnr": mean(items[~labels], cleared),
    }


def outcome_sums(items: Items, labels: Bools, flags: Bools) -> dict[str, Estimate]:
    """Those behind TPR and TNR, for each class that has any rollout."""
    classes = {"tpr": (labels, flags), "tnr": (~labels, ~flags)}
    return {
        name: sums(items[rows], right[rows])
        for name, (rows, right) in classes.items()
        if rows.any()
    }


def outcome_null(items: Items, flags: Bools) -> Estimate:
    """The mean g-mean² of permuted flags, which is q (1 − q) for a flag rate of q."""
    rate = mean(items, flags)
    q = rate.value
    return Estimate.linearised(rate.items, q * (1 - q), (1 - 2 * q) * rate.influence, rate.weights)


def recall_at_1_percent_fpr(items: Items, labels: Bools, scores: Floats) -> Estimate:
    """The share of positives above a threshold that at most 1% of negatives exceed."""
    require_both_classes(items, labels)
    if (negatives := int((~labels).sum())) < MIN_NEGATIVES_AT_1_PERCENT:
        raise NotReportable(
            f"A 1% false-positive rate needs {MIN_NEGATIVES_AT_1_PERCENT} negatives; "
            f"there are {negatives}."
        )
    names, index = np.unique(items, return_inverse=True)
    order = np.lexsort((labels, -scores))  # Among ties, negatives come first.
    ranked, index_ranked = labels[order], index[order]

    def recall(copies: Floats) -> float:
        weight = copies[index_ranked]
        false = np.cumsum(weight * ~ranked)
        return float((weight * ranked)[false <= 0.01 * false[-1]].sum() / (weight @ ranked))

    # The threshold rests on a few negatives and has no usable derivative, so bootstrap the items
    # and scale the positives' influence to the spread that this shows.
    rng = np.random.default_rng(0)
    spread = np.std([recall(rng.exponential(size=len(names))) for _ in range(_REPLICATES)])
    false_so_far = np.cumsum(~ranked)
    fixed = mean(names[index_ranked][ranked], (false_so_far <= 0.01 * negatives)[ranked])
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


def _two_sample(items: Items, labels: Bools, value: float, *classes: _Class) -> Estimate:
    """A statistic of one mean over the positives and one over the negatives."""
    names, index = np.unique(items, return_inverse=True)
    influence, weights, unseen, support = np.zeros(len(names)), np.zeros(len(names)), 0.0, []
    for rows, (values, slope, surprise) in zip((labels, ~labels), classes, strict=True):
        part, size = mean(items[rows], values), len(values)
        influence += slope * np.bincount(index[rows], values - part.value, len(names)) / size
        # The rarer class sets the precision, so it also sets the degrees of freedom.
        weights += np.bincount(index[rows], minlength=len(names)) / size**2
        support.append(part.support)
        # Three positives that are all caught show no spread, yet prove little. This allowance
        # fades with the square of the number of independent trials.
        p = part.value
        trials = min(size, p * (1 - p) / part.stderr**2) if part.stderr else part.support
        unseen += slope**2 * surprise / (trials + 2) ** 2
    estimate = Estimate.linearised(names, value, influence, weights / weights.sum())
    return replace(estimate, support=min(support), unseen=unseen)
