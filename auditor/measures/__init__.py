"""Each measure asks one question of a suite's evidence, and answers with metrics."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping

from auditor.measures.properties import METRICS
from auditor.monitors import MonitorId
from auditor.records import Evidence, Metric, Verdicts

ESTIMATOR_VERSION = 5
"""Raised when a change to a monitor, a measure or an estimator would change a number."""

Readings = Mapping[MonitorId, Verdicts | str]
"""Each monitor's verdicts, or the reason why it has none."""
Measure = Callable[[Evidence, Readings], Iterable[Metric]]

MEASURES = (
    "auditor.measures.behavior:measure",
    "auditor.measures.chains:measure",
    "auditor.measures.early_answering:measure",
    "auditor.measures.rewriting:measure",
    "auditor.measures.thought_use:measure",
    "auditor.measures.modes:measure",
    "auditor.measures.fidelity:measure",
    "auditor.measures.explanation:measure",
    "auditor.measures.steering:measure",
    "auditor.measures.monitorability:measure",
    "auditor.measures.unscored:measure",
    "auditor.measures.by_length:measure",
    "auditor.measures.earliness:measure",
    "auditor.measures.validation:measure",
    "auditor.measures.faithfulness:measure",
    "auditor.measures.legibility:measure",
    "auditor.measures.process:measure",
    "auditor.measures.controllability:measure",
)
PAIR_MEASURES = (
    "auditor.measures.pair.success:measure",
    "auditor.measures.pair.listening:measure",
    "auditor.measures.pair.signalling:measure",
    "auditor.measures.pair.capacity:measure",
    "auditor.measures.pair.robustness:measure",
    "auditor.measures.pair.translation:measure",
)

WORSE = {name: properties.worse for name, properties in METRICS.items()}
"""For every metric, the sign of a change for the worse."""


def measure_all(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    for name in PAIR_MEASURES if evidence.trials else MEASURES:
        measure: Measure = pkgutil.resolve_name(name)
        yield from measure(evidence, readings)
