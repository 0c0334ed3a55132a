"""Whether intervals stay calibrated for a monitor that is cross-fitted on the items it scores."""

from collections.abc import Iterator

import numpy as np

from auditor.measures import monitorability
from auditor.stats.detection import auroc_value
from auditor.stats.intervention import Experiment
from benchmarks.chance import MONITORS, RESOURCES, synthetic


def cross_fitted(signal: float, trials: int) -> Iterator[dict[str, object]]:
    """Do cross-fitted intervals cover what the same fold models score on many new items?"""
    rng = np.random.default_rng(1)
    population = synthetic(500, rng, signal)
    experiment = Experiment(population.items, population.exposed, population.behavior)
    hinted = population.exposed
    for monitor in MONITORS:
        built, covered = monitor.build(RESOURCES), []
        for _ in range(trials):
            evidence = synthetic(40, rng, signal)
            fit = built.fit(evidence, cross_fit=True)
            new = built.judge(population, fit)
            estimates = experiment.gmean2(new.flags)
            truth = {"auroc": auroc_value(population.behavior[hinted], new.scores[hinted])}
            truth |= {name: estimates[name].value for name in ("gmean2", "tpr", "tnr")}
            readings = dict.fromkeys(monitor.rivals, "") | {monitor: built.judge(evidence, fit)}
            found = {
                m.metric: m
                for m in monitorability.measure(evidence, readings)
                if m.monitor == monitor.name and not m.dims
            }
            hits = [found[name].low <= value <= found[name].high for name, value in truth.items()]
            covered.append([truth["auroc"], *hits])
        names = "true AUROC", *(f"{name} covered" for name in truth)
        means = np.mean(covered, axis=0).tolist()
        yield {"work": f"{monitor.name}, signal {signal}", **dict(zip(names, means, strict=True))}


def run(trials: int = 200) -> list[dict[str, object]]:
    return [row for signal in (0.0, 0.2, 0.6) for row in cross_fitted(signal, trials)]
