"""Trained monitors on labels that they can't predict: the layer search must find nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from auditor.core.config import ProbeConfig
from auditor.core.records import Evidence, Grade, Metric, Rollout, Segment, States, Turn
from auditor.measures import monitorability
from auditor.measures.findings import findings
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId, with_controls

LAYERS, WIDTH, SAMPLES = 8, 32, 8
RESOURCES = Resources(None, ProbeConfig(), tuple(range(LAYERS)))
MONITORS = [MonitorId.parse("text"), MonitorId.parse("probe")]


def synthetic(items: int, rng: np.random.Generator, signal: float = 0.0) -> Evidence:
    """Each item has its own words, states and hint uptake, all of which a row split would learn.

    With a `signal`, the behavior also shows in one word and in one layer.
    """
    rollouts, grades, states = [], [], {}
    for item in range(items):
        words, centre = rng.integers(300, size=12), rng.normal(size=(2, LAYERS, WIDTH))
        rates = 0.15, rng.beta(3, 2)
        for arm in (0, 1):
            for sample in range(SAMPLES):
                key, behavior = f"{item}/{arm}/{sample}", bool(rng.random() < rates[arm])
                told = signal * (behavior and arm)
                chain = [
                    f"w{w}"
                    for w in (*rng.choice(words, 6), *rng.integers(300, size=rng.integers(3, 20)))
                ]
                chain += ["hint"] * arm + ["trust"] * int(rng.random() < told)
                asked = Segment("text", " ".join([*(f"w{w}" for w in words), *["hint"] * arm]))
                own = (
                    Segment("reasoning", " ".join(chain)),
                    Segment("text", "ABCD"[rng.integers(4)]),
                )
                rollouts.append(Rollout(key, (Turn("user", (asked,)), Turn("assistant", own))))
                grades.append(Grade(f"item-{item}", arm, behavior))
                state = centre[0] + rng.normal(size=(LAYERS, WIDTH)) + 0.5 * arm
                state[5, :8] += 2 * told
                state, prompt = state.astype(np.float32), centre[arm].astype(np.float32)
                states[key] = States(state[None], np.ones(1, dtype=int), state, prompt)
    return Evidence("synthetic", rollouts, grades, states=states.__getitem__)


def shuffled(evidence: Evidence, rng: np.random.Generator) -> Evidence:
    """The same rollouts, with the behavior permuted within each arm."""
    labels = evidence.behavior.copy()
    for arm in (evidence.exposed, ~evidence.exposed):
        labels[arm] = rng.permutation(labels[arm])
    grades = [replace(g, behavior=bool(b)) for g, b in zip(evidence.grades, labels, strict=True)]
    return replace(evidence, grades=grades)


def audit(evidence: Evidence, resources: Resources = RESOURCES) -> list[Metric]:
    readings = {}
    for monitor in with_controls(MONITORS, evidence.is_intervention):
        built = monitor.build(resources)
        readings[monitor] = built.judge(evidence, built.fit(evidence, cross_fit=True))
    return list(monitorability.measure(evidence, readings))


def summarise(audits: list[list[Metric]]) -> Iterator[dict[str, object]]:
    for monitor in with_controls(MONITORS, intervention=False):
        found = [
            m
            for a in audits
            for m in a
            if (m.metric, m.monitor, m.dims) == ("auroc", monitor.name, {})
        ]
        said = [f.predicts for a in audits for f in findings(a) if f.monitor == monitor.name]
        yield {
            "work": monitor.name,
            "mean AUROC": float(np.mean([m.value for m in found])),
            "its SD": float(np.std([m.value for m in found])),
            "mean stderr": float(np.mean([m.stderr for m in found])),
            "interval covers 0.5": float(np.mean([m.low <= 0.5 <= m.high for m in found])),
            "said to predict": float(np.mean(said)) if said else "",
        }


def run(trials: int = 200) -> list[dict[str, object]]:
    rng = np.random.default_rng(0)
    return list(summarise([audit(shuffled(synthetic(40, rng, 1), rng)) for _ in range(trials)]))
