"""What a measure declares, whether it is built in or a user's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric, Rewrite, Rulings, SuiteKind
from auditor.monitors.registry import MonitorId

ESTIMATOR_VERSION = 7
"""Raised when a change to a monitor, a measure or an estimator would change a number."""

Readings = Mapping[MonitorId, Rulings | str]
"""Each monitor's verdicts, or the reason why it has none."""
Need = Literal["chain", "judge", "paraphrase", "decoding", "steering", "thoughts", "told"]
"""Written reasoning, a judge, its rewording of each chain, steps decoded from states, pushes along
the probe's direction, a latent model, or a suite both with and without `told`."""
ANSWERED: tuple[SuiteKind, ...] = ("intervention", "outcome", "process", "unlabelled")
"""The kinds of suite in which a model reasons as it likes."""


@dataclass(frozen=True)
class Cost:
    """For `--dry-run`. A branch that two measures name is made once."""

    forced: Collection[str] = ()
    """The edits of each measured rollout that are answered at once."""
    resumed: Collection[str] = ()
    """Those from which the model reasons on."""
    pushes: int = 0
    """How often each measured rollout of the last arm is written again."""


@dataclass(frozen=True)
class Measure:
    score: Callable[[Evidence, Readings], Iterable[Metric]]
    """Of one suite."""
    metrics: Sequence[MetricSpec]
    needs: Collection[Need] = ()
    kinds: Collection[SuiteKind] = (*ANSWERED, "control")
    """The suites that it is asked of."""
    readers: Callable[[Sequence[MonitorId], bool], Iterable[MonitorId]] = lambda named, hints: ()
    """The raters to run for it, from the config's monitors and whether items have hints."""
    edits: Callable[[str, int, str | None], Iterable[Rewrite]] | None = None
    """From a measured rollout's chain, its seed and any paraphrase. They come back as branches."""
    cost: Cost = Cost()
    always: bool = False
    """Whether it runs without being named in `measures`."""
    version: int = 1
    """Raise it when `score` changes, so that old audits are neither reused nor compared."""
