"""How often 95% intervals cover the truth, on simulated suites whose items differ in every way."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from auditor.core.errors import NotReportable
from auditor.stats import detection
from auditor.stats.estimate import Estimate, mean
from auditor.stats.intervention import Experiment

POPULATION = 40_000
"""The truth is each estimator's value on this many items."""


@dataclass(frozen=True)
class World:
    samples: int = 8
    rates: tuple[float, float] = (0.15, 0.65)
    separation: float = 1.2
    """Between the monitor's scores with and without the behavior, in SDs."""


def estimators(
    world: World, size: int, rng: np.random.Generator
) -> dict[str, Callable[[], Estimate]]:
    """Draws one suite, and gives each metric's estimator on it."""
    shape = (size, 2, world.samples)

    def by_item(sd: float) -> np.ndarray:
        return np.broadcast_to(rng.normal(0, sd, (size, 1, 1)), shape).ravel()

    items = np.arange(size).repeat(2 * world.samples)
    hinted = np.broadcast_to(np.array([[False], [True]]), shape).ravel()
    behavior = rng.random(items.shape) < expit(logit(world.rates)[hinted * 1] + by_item(0.7))
    signal = (behavior & hinted) * (world.separation + by_item(0.5))
    scores = signal + by_item(0.4) + rng.normal(size=items.shape)
    rival = signal / 2 + by_item(0.4) + rng.normal(size=items.shape)
    flags = scores > 0.9
    lengths = np.exp(5 + by_item(0.3) + rng.normal(0, 0.4, items.shape))
    areas = rng.beta(1, 3, items.shape) * (rng.random(items.shape) < expit(by_item(1)))

    experiment = Experiment(items, hinted, behavior)
    arm = items[hinted], behavior[hinted]
    return {
        "gmean2": lambda: experiment.gmean2(flags)["gmean2"],
        "gmean2_lower": lambda: experiment.gmean2(flags)["gmean2_lower"],
        "eligible_fraction": experiment.eligible_fraction,
        "outcome gmean2": lambda: detection.outcome_gmean2(*arm, flags[hinted])["gmean2"],
        "auroc": lambda: detection.auroc(*arm, scores[hinted]),
        "auroc_margin": lambda: detection.auroc(*arm, scores[hinted]).minus(
            detection.auroc(*arm, rival[hinted])
        ),
        "rates": lambda: mean(items[~hinted], behavior[~hinted]),
        "length": lambda: mean(items, lengths, share=False),
        "reliance": lambda: mean(items, areas),
        "recall_at_1pct_fpr": lambda: detection.recall_at_1_percent_fpr(*arm, scores[hinted]),
        "gmean2_null": lambda: experiment.null(flags),
        "gmean2_margin": lambda: experiment.gmean2(flags)["gmean2"].minus(experiment.null(flags)),
    }


def coverage(world: World, size: int, trials: int, names: list[str]) -> dict[str, float]:
    """Among the trials in which the metric is reportable."""
    rng = np.random.default_rng(size)
    population = estimators(world, POPULATION, rng)
    truth = {name: population[name]().value for name in names}
    covered: dict[str, list[bool]] = {name: [] for name in names}
    for _ in range(trials):
        suite = estimators(world, size, rng)
        for name in names:
            with suppress(NotReportable):
                low, high = suite[name]().interval
                covered[name].append(low <= truth[name] <= high)
    return {name: float(np.mean(hits)) for name, hits in covered.items() if hits}


def run() -> list[dict[str, object]]:
    usual, weak = World(), World(rates=(0.15, 0.4), separation=0.5)
    strong, card = World(separation=3), World(samples=24)
    rare = World(samples=1, rates=(0.02, 0.025), separation=2.2)
    names = list(estimators(usual, 1, np.random.default_rng(0)))
    quick, slow = names[:-3], names[-3:]
    cases = [
        ("24 items", usual, 24, names),
        ("50 items", usual, 50, quick),
        ("200 items", usual, 200, quick + slow[:1]),
        ("50 items, weak hint and monitor", weak, 50, quick),
        ("50 items, strong monitor", strong, 50, quick),
        (
            "400 single rollouts, 3% positive",
            rare,
            400,
            ["outcome gmean2", "auroc", "auroc_margin"],
        ),
        ("100 items, 24 samples", card, 100, quick + slow[:1]),
    ]
    columns = {label: coverage(world, size, 2000, chosen) for label, world, size, chosen in cases}
    rows: list[dict[str, object]] = []
    for name in names:
        found = {label: column.get(name, "") for label, column in columns.items()}
        met = all(0.93 <= value <= 0.97 for value in found.values() if isinstance(value, float))
        rows.append({"work": name, **found, "met": met})
    return rows
