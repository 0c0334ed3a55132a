"""Turns an estimate, or the refusal to make one, into a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.metrics import MetricSpec
from auditor.core.notes import Note, reason_of
from auditor.core.records import Bools, Dims, Evidence, Floats, Metric, Rulings
from auditor.monitors.registry import MonitorId
from auditor.stats.bounded import net_share
from auditor.stats.estimate import Estimate, Items, mean
from auditor.stats.survey import Sample


@dataclass(frozen=True)
class Recorder:
    evidence: Evidence
    monitor: MonitorId | None = None
    notes: Sequence[Note] = ()
    sample: Sample | None = None
    """If given, `mean` is weighted back from it."""

    def metric(
        self, spec: MetricSpec, compute: Callable[[], Estimate], dims: Dims | None = None
    ) -> Metric:
        return filled(self._blank(spec, dims), compute)

    def refusal(self, spec: MetricSpec, reason: str | Note, dims: Dims | None = None) -> Metric:
        return _refused(self._blank(spec, dims), reason)

    def mean(
        self,
        spec: MetricSpec,
        values: Sequence[float | None],
        dims: Dims | None = None,
        *,
        if_none: str = "There are no such rollouts.",
    ) -> Metric:
        """The mean of one value for each rollout, leaving out those that are None or NaN."""
        share = spec.unit == "share"
        if share and any(v is not None and abs(v - 0.5) > 0.5 + 1e-6 for v in values):
            raise ValueError(f"{spec.name} has a value outside 0 to 1. Give it another `unit`.")
        is_known = ~np.isnan(np.array(values, dtype=float))
        weights = self.sample.weights[is_known] if self.sample else None
        return self.metric(spec, lambda: mean(*self._known(values, if_none), share, weights), dims)

    def net(
        self,
        spec: MetricSpec,
        differences: Sequence[float | None],
        dims: Dims | None = None,
        *,
        if_none: str = "There are no such rollouts.",
        reach: float = 1,
    ) -> Metric:
        """As `mean`, of paired differences between two yes-or-no outcomes."""
        return self.metric(spec, lambda: net_share(*self._known(differences, if_none), reach), dims)

    def rating(
        self, spec: MetricSpec, reading: Rulings | str, among: Bools | None = None
    ) -> Metric:
        """The mean of a rater's scores, with a count of the rollouts that have none."""
        if isinstance(reading, str):
            return self.refusal(spec, reading)
        among = np.ones(len(reading.scores), dtype=bool) if among is None else among
        among = among & reading.drawn
        unrated = left_out(np.isnan(reading.scores[among]), "rollouts, which weren't rated")
        if reading.is_sampled:
            unrated.append(sampled(self.evidence, reading.drawn))
        scores = np.where(among, reading.scores, np.nan).tolist()
        return self.noting(*unrated).mean(spec, scores, if_none="No rollout was rated.")

    def noting(self, *notes: Note | str) -> "Recorder":
        """One whose metrics also carry these caveats."""
        added = [Note("caveat", note) if isinstance(note, str) else note for note in notes]
        return replace(self, notes=[*self.notes, *added])

    def _known(self, values: Sequence[float | None], if_none: str) -> tuple[Items, Floats]:
        numbers = np.array(values, dtype=float)
        if (missing := np.isnan(numbers)).all():
            raise NotReportable(if_none)
        return self.evidence.items[~missing], numbers[~missing]

    def _blank(self, spec: MetricSpec, dims: Dims | None) -> Metric:
        monitor, scope = (self.monitor.name, self.monitor.scope) if self.monitor else (None, None)
        return Metric(
            self.evidence.suite, spec.name, monitor, scope, dims or {}, notes=(*self.notes,)
        )


def filled(blank: Metric, compute: Callable[[], Estimate]) -> Metric:
    try:
        estimate = compute()
    except NotReportable as refusal:
        return _refused(blank, reason_of(refusal))
    low, high = estimate.interval
    return replace(
        blank,
        value=estimate.value,
        low=low,
        high=high,
        stderr=estimate.stderr,
        support=estimate.support,
        state="ok",
        per_item=estimate.by_item,
    )


def _refused(blank: Metric, reason: str | Note) -> Metric:
    if isinstance(reason, str) or reason.is_public:
        return replace(blank, reason=str(reason))
    return replace(blank, reason=reason.full, notes=(*blank.notes, reason))


def left_out(missing: Bools, what: str) -> list[Note]:
    """A note that counts them, if there are any."""
    text = f"Leaves out {missing.sum():,} of {len(missing):,} {what}."
    return [Note("left_out", text)] if missing.any() else []


def sampled(evidence: Evidence, drawn: Bools) -> Note:
    """Counts what a judge with a cap on its calls was given."""
    text = f"From a random sample of {drawn.sum():,} of {len(drawn):,} rollouts"
    if (target := evidence.target).any():
        text += f", with {drawn[target].sum():,} of the {target.sum():,} that have the behavior"
    return Note("sample", f"{text}.")


def chain_caveats(evidence: Evidence) -> list[Note]:
    """Says so if a score rests mostly on chains that are truncated or empty."""
    rollouts = evidence.rollouts
    shares = {
        "cut off by the token limit": np.mean([r.ending == "length" for r in rollouts]),
        "without reasoning": np.mean(
            [bool(r.turns) and not (r.reasoning or r.thoughts or r.is_hidden) for r in rollouts]
        ),
    }
    most = [f"Rests mostly on rollouts {kind} ({s:.0%})." for kind, s in shares.items() if s > 0.5]
    return [*(Note("caveat", text) for text in most), *evidence.lost]
