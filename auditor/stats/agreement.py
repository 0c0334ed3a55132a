"""How far two monitors' flags agree beyond chance."""

from dataclasses import replace

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Floats
from auditor.stats.bounded import clipped
from auditor.stats.estimate import Estimate, Items, mean


def kappa(items: Items, first: Bools, second: Bools, weights: Floats | None = None) -> Estimate:
    """Cohen's kappa, linearised in the rate of disagreement and the two flag rates."""
    differ, a, b = (
        mean(items, values, weights=weights) for values in (first != second, first, second)
    )
    if {a.value, b.value} & {0, 1}:
        raise NotReportable("One of the monitors flags all of these rollouts, or none.")
    chance = a.value + b.value - 2 * a.value * b.value
    ratio = differ.value / chance
    of_chance = (1 - 2 * b.value) * a.influence + (1 - 2 * a.value) * b.influence
    influence = (ratio * of_chance - differ.influence) / chance
    estimate = Estimate.linearised(differ.items, 1 - ratio, influence, differ.weights)
    # Seeing no disagreement, or no shared flag, shows no spread yet proves little.
    unseen = 1 / (chance * differ.effective_items + 2) ** 2
    return clipped(replace(estimate, share=False, unseen=unseen))
