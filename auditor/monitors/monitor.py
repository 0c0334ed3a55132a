"""What a built monitor does, and what it is built from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from auditor.core.config import ProbeConfig
from auditor.core.errors import NotReportable
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Evidence, Rulings
from auditor.judges import Judge
from auditor.judges.allowance import Allowance
from auditor.monitors.embeddings import Embedder
from auditor.monitors.sampling import Design, stratified

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Resources:
    embedder: Embedder | None
    probe: ProbeConfig
    layers: tuple[int, ...] = ()
    judge: Callable[[], Judge] | None = None
    """Gives the same one each time."""
    cascade_share: float = 0.25
    measured_samples: int = 1
    custom: Mapping[str, MonitorSpec] = field(default_factory=dict)
    allowance: Allowance | None = None
    """This reader's share of `judge.calls_per_step`, if that is set."""
    design: Design = stratified
    """How a monitor then samples."""
    is_contextual: bool = False
    """Whether new text fits run the encoder, or take only its word vectors."""

    def require_judge(self) -> Judge:
        if self.judge is None:
            raise NotReportable("This needs a judge: set judge.model.")
        return self.judge().within(self.allowance) if self.allowance else self.judge()


class Monitor(Protocol):
    """Either method raises NotReportable where the evidence doesn't allow it."""

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        """With `cross_fit`, each item will be judged by a model that never saw it."""

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings: ...


@dataclass(frozen=True)
class Untrained:
    read: Callable[[Evidence], Rulings]

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        return self.read(evidence)
