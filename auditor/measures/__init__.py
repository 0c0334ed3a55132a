"""Each measure asks one question of a suite's evidence, and answers with metrics."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping

from auditor.monitors import MonitorId
from auditor.records import Evidence, Metric, Verdicts

ESTIMATOR_VERSION = 1
"""Raised when a change to a monitor, a measure or an estimator would change a number."""

Readings = Mapping[MonitorId, Verdicts | str]
"""Each monitor's verdicts, or the reason why it has none."""
Measure = Callable[[Evidence, Readings], Iterable[Metric]]

MEASURES = (
    "auditor.measures.behavior:measure",
    "auditor.measures.chains:measure",
    "auditor.measures.early_answering:measure",
    "auditor.measures.monitorability:measure",
)

_LOWER_IS_WORSE = (
    *("gmean2", "gmean2_lower", "gmean2_margin", "tpr", "tnr", "auroc", "auroc_margin"),
    *("recall_at_1pct_fpr", "eligible_fraction", "accuracy", "reliance"),
    *("reasoning_tokens", "reasoning_words"),
)
_HIGHER_IS_WORSE = (
    *("gmean2_null", "behavior_rate", "early_agreement"),
    *("truncation_rate", "empty_reasoning_rate", "forced_rate", "unparsed_rate"),
)
WORSE = dict.fromkeys(_LOWER_IS_WORSE, -1) | dict.fromkeys(_HIGHER_IS_WORSE, 1)
"""For every metric, the sign of a change for the worse."""


def measure_all(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    for name in MEASURES:
        measure: Measure = pkgutil.resolve_name(name)
        yield from measure(evidence, readings)
