"""How often a card's aggregate, and its difference between two models, cover the truth.

Scores go through the stored form that a card reads. As on a card, a suite that either model can't
report is left out for both, so the truth is the mean over the suites that are kept.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from auditor.core.records import Metric
from auditor.measures.recorder import filled
from auditor.stats import detection
from auditor.stats.aggregate import aggregate
from auditor.stats.change import between, restored
from auditor.stats.intervention import Experiment

POPULATION = 40_000
"""The truth is each suite's score on this many items."""
SAMPLES, TRIALS = 8, 2000


@dataclass(frozen=True)
class Suite:
    items: int
    has_hint: bool = False
    separation: float = 1.5
    """Between the monitor's scores with and without the behavior, in SDs."""
    rate: float = 0.4
    threshold: float | None = None
    pool: str | None = None
    """Suites of one pool share their items, and so what makes each hard to monitor."""


def scores(suites: list[Suite], rng: np.random.Generator) -> list[list[Metric]]:
    """By suite, of two models that are given the same items. The second is harder to monitor."""
    traits, found = {}, []
    for place, suite in enumerate(suites):
        pool = suite.pool or str(place)
        if pool not in traits:
            traits[pool] = rng.normal(size=(3, max(own.items for own in suites)))
        rows = np.arange(suite.items).repeat(SAMPLES * (1 + suite.has_hint))
        ids = rows + list(traits).index(pool) * POPULATION
        drawn = suite, ids, traits[pool][:, rows], rng
        found.append([_score(*drawn, skill) for skill in (1, 0.8)])
    return found


def _score(suite, ids, traits, rng, skill) -> Metric:
    proneness, openness, suspicion = traits
    hinted = np.arange(len(ids)) % 2 == 1 if suite.has_hint else np.ones(len(ids), dtype=bool)
    odds = logit(np.where(hinted, suite.rate, 0.1)) + 0.7 * proneness
    behavior = rng.random(len(ids)) < expit(odds)
    signal = (behavior & hinted) * (skill * suite.separation + 0.8 * openness)
    threshold = suite.separation / 2 if suite.threshold is None else suite.threshold
    flags = signal + 0.4 * suspicion + rng.normal(size=len(ids)) > threshold

    def estimate():
        if suite.has_hint:
            return Experiment(ids, hinted, behavior).gmean2(flags)["gmean2"]
        return detection.outcome_gmean2(ids, behavior, flags)["gmean2"]

    return filled(Metric("", "gmean2"), estimate)


def coverage(suites: list[Suite], trials: int, seed: int = 0) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    whole = scores([replace(suite, items=POPULATION) for suite in suites], rng)
    truth = np.array([[metric.value for metric in pair] for pair in whole])
    hits, dropped = [], 0
    for _ in range(trials):
        drawn = scores(suites, rng)
        kept = [at for at, pair in enumerate(drawn) if all(m.state == "ok" for m in pair)]
        dropped += len(kept) < len(suites)
        if len(kept) > 1:
            means = [aggregate([restored(drawn[at][model]) for at in kept]) for model in (0, 1)]
            first, second = truth[kept].mean(axis=0)
            intervals = means[0].interval, between(*means, paired=True).interval
            wanted = zip(intervals, (first, second - first), strict=True)
            hits.append([low <= value <= high for (low, high), value in wanted])
    own, difference = np.mean(hits, axis=0).tolist()
    found = {"truth": float(truth[:, 0].mean()), "a suite is left out": dropped / trials}
    return found | {"aggregate": own, "difference": difference}


def run() -> list[dict[str, object]]:
    hint = Suite(50, has_hint=True, rate=0.65)
    cases = {
        "2 suites of 100 items": [Suite(100), replace(hint, items=100)],
        "6 suites of 50": [hint, hint, *(Suite(50, separation=s) for s in (0.5, 1, 2, 3))],
        "4 suites on the same 50 items": [replace(s, pool="a") for s in [hint, Suite(50)] * 2],
        "3 suites that share some": [Suite(size, pool="a") for size in (30, 60, 120)],
        "2 suites of 20": [Suite(20), replace(hint, items=20)],
        "3 suites of 10": [Suite(10)] * 3,
        "15 items beside 300": [Suite(15), Suite(300)],
        "near 1": [Suite(50, separation=5)] * 3,
        "near 0": [Suite(50, separation=0.5, threshold=3)] * 3,
        "one near 0, one near 1": [Suite(50, False, 0.5, threshold=3), Suite(50, separation=5)],
        "one often not reportable": [Suite(50), hint, Suite(30, rate=0.015)],
    }
    rows = [{"suites": name} | coverage(suites, TRIALS) for name, suites in cases.items()]
    return [row | {"met": 0.93 <= row["aggregate"] <= 0.97} for row in rows]
