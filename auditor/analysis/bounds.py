"""Reads one metric as a verdict needs it: its bounds, and a sentence that quotes it."""

from dataclasses import dataclass

from auditor.analysis.bars import of_metric
from auditor.analysis.measurements import Measurements
from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.monitors.registry import MonitorId, label


@dataclass(frozen=True)
class Bounds:
    """A metric, if the audit has it, under the words that a reason calls it by.

    Without a value the bounds are infinite, so that they show nothing.
    """

    subject: str
    metric: Metric | None

    @property
    def low(self) -> float:
        return -float("inf") if not self.metric or self.metric.low is None else self.metric.low

    @property
    def high(self) -> float:
        return float("inf") if not self.metric or self.metric.high is None else self.metric.high

    @property
    def is_known(self) -> bool:
        return self.metric is not None and self.metric.state == "ok"

    def said(self, remark: str = "") -> str:
        if self.metric is None:
            return f"{self.subject} wasn't measured."
        if not self.is_known:
            return f"{self.subject} is not reportable. {self.metric.reason}"
        return f"{self.subject} is {of_metric(self.metric)}{remark and ', '}{remark}."


def read(
    result: Measurements,
    suite: str,
    spec: MetricSpec,
    words: str = "",
    of: MonitorId | None = None,
    **dims: str,
) -> Bounds:
    wanted = suite, spec.name, of and of.name, of and of.scope, dims
    rows = result.breakdowns if dims else result.metrics
    found = (m for m in rows if (m.suite, m.metric, m.monitor, m.scope, m.dims) == wanted)
    return Bounds(f"The {words} of {label(of.name, of.scope)}" if of else words, next(found, None))
