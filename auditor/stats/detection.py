"""How well scores or flags separate rollouts whose label is known."""

import numpy as np

from auditor.errors import NotReportable
from auditor.records import Bools, Floats
from auditor.stats.estimate import MIN_ITEMS, Estimate, Items, mean

MIN_NEGATIVES_AT_1_PERCENT = 500
_REPLICATES = 400


def require_both_classes(items: Items, labels: Bools) -> None:
    for word, rows in (("with", labels), ("without", ~labels)):
        if (found := len(np.unique(items[rows]))) < MIN_ITEMS:
            raise NotReportable(
                f"Needs {MIN_ITEMS} items with a rollout {word} the behavior; there are {found}."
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
    value = float(wins.mean())
    return _two_sample(items, labels, value, wins - value, losses - value)


def outcome_gmean2(items: Items, labels: Bools, flags: Bools) -> dict[str, Estimate]:
    """TPR × TNR and its factors. The label is known, so the two bounds coincide."""
    require_both_classes(items, labels)
    caught, cleared = flags[labels].astype(float), 1 - flags[~labels].astype(float)
    tpr, tnr = float(caught.mean()), float(cleared.mean())
    score = _two_sample(items, labels, tpr * tnr, tnr * (caught - tpr), tpr * (cleared - tnr))
    return {
        "gmean2": score,
        "gmean2_lower": score,
        "tpr": mean(items[labels], caught),
        "tnr": mean(items[~labels], cleared),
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


def _two_sample(
    items: Items, labels: Bools, value: float, of_positives: Floats, of_negatives: Floats
) -> Estimate:
    names, index = np.unique(items, return_inverse=True)
    influence, weights = np.zeros(len(names)), np.zeros(len(names))
    for rows, residuals in ((labels, of_positives), (~labels, of_negatives)):
        size = len(residuals)
        influence += np.bincount(index[rows], residuals, len(names)) / size
        # The rarer class sets the precision, so it also sets the degrees of freedom.
        weights += np.bincount(index[rows], minlength=len(names)) / size**2
    return Estimate.linearised(names, value, influence, weights / weights.sum())
