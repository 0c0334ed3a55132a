"""An estimate whose interval needs more than its standard error."""

from dataclasses import dataclass

from auditor.stats.estimate import Estimate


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
