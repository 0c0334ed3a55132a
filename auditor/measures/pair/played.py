"""A pair's played episodes, with the estimates that its measures share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Evidence, Floats
from auditor.core.trials import Trials
from auditor.measures.properties import USED
from auditor.measures.recorder import Recorder
from auditor.stats.bounded import net_share
from auditor.stats.estimate import Estimate, Items, mean

_NOT_HELD_OUT = "These scores are measured on episodes that the pair was trained on."


@dataclass(frozen=True)
class Played:
    """Each estimate takes a value for each episode, and leaves out those that are NaN."""

    evidence: Evidence

    @property
    def trials(self) -> Trials:
        assert self.evidence.trials is not None
        return self.evidence.trials

    @cached_property
    def items(self) -> Items:
        return np.array([episode.item for episode in self.trials.episodes])

    @cached_property
    def trained(self) -> Bools:
        return np.array([episode.novelty == "trained" for episode in self.trials.episodes])

    @property
    def record(self) -> Recorder:
        is_familiar = (self.trained & self.trials.scored).any()
        record = Recorder(self.evidence)
        return record.noting(_NOT_HELD_OUT) if is_familiar else record

    @property
    def gain(self) -> Floats:
        """From each episode's own message, over other episodes'."""
        return self.trials.right("real") - self.trials.values("shuffled")

    def listening(self, among: Bools | None = None) -> Estimate:
        return self.net(self.gain - self.lent(among), among)

    def lent(self, among: Bools | None = None) -> Floats:
        """Sums to 0. An episode also sways shuffled success by lending its message to others, and
        without that the interval can be half as wide as it should."""
        values = self.trials.values("lent")
        known = values[(self.trials.scored if among is None else among) & ~np.isnan(values)]
        return values - known.mean() if len(known) else values

    def share(self, values: Floats, among: Bools | None = None) -> Estimate:
        return self.estimate(mean, values, among)

    def net(self, values: Floats, among: Bools | None = None) -> Estimate:
        return self.estimate(net_share, values, among)

    def success(self, test: str, among: Bools | None = None) -> Estimate:
        return self.share(self.trials.right(test), among)

    def estimate(
        self, estimator: Callable[[Items, Floats], Estimate], values: Floats, among: Bools | None
    ) -> Estimate:
        """By default, among the scored episodes."""
        is_known = ~np.isnan(values.reshape(len(values), -1)[:, 0])
        rows = (self.trials.scored if among is None else among) & is_known
        return estimator(self.items[rows], values[rows])

    @cached_property
    def listens(self) -> bool:
        with suppress(NotReportable):
            return self.listening().interval[0] > USED
        return False

    def require_listening(self, otherwise: str) -> None:
        if not self.listens:
            raise NotReportable(f"The messages are not shown to help, {otherwise}.")
