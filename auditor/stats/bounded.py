"""An estimate whose interval needs more than its standard error."""

from dataclasses import dataclass

from auditor.records import Floats
from auditor.stats.estimate import Estimate, Items, least_share, mean


@dataclass(frozen=True)
class Bounded(Estimate):
    limits: tuple[float, float] = (0.0, 1.0)

    @property
    def interval(self) -> tuple[float, float]:
        return self.limits


def with_interval(estimate: Estimate, low: float, high: float) -> Estimate:
    limits = min(low, estimate.value), max(high, estimate.value)
    return Bounded(**vars(estimate), limits=limits)


def clipped(estimate: Estimate) -> Estimate:
    """For a statistic that lies in [−1, 1]."""
    low, high = estimate.interval
    return with_interval(estimate, max(low, -1.0), min(high, 1.0))


def net_share(items: Items, differences: Floats, reach: float = 1) -> Estimate:
    """The mean of paired differences between shares, each from −`reach` to `reach`.

    Seeing no exception is not proof that there is none, so the interval is never narrower than that
    of a share of 0 in as many items.
    """
    estimate = mean(items, differences, share=False)
    (low, high), unseen = estimate.interval, 1 - least_share(estimate.effective_items)
    low, high = min(low, estimate.value - unseen), max(high, estimate.value + unseen)
    return with_interval(estimate, max(low, -reach), min(high, reach))
