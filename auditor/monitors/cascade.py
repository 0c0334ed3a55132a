"""The text monitor first, and a judge for the rollouts that it is least sure of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.core.records import Bools, Evidence, Floats, Ints, Rulings
from auditor.monitors import judge, text
from auditor.monitors.folds import recall
from auditor.monitors.monitor import Arrays, Monitor, Resources
from auditor.monitors.sampling import read_sample
from auditor.monitors.silence import silenced, silent


def build(scope: str, resources: Resources) -> Monitor:
    return Cascade(text.build(scope, resources), scope, resources)


@dataclass(frozen=True)
class Cascade:
    """The judge's scores, from 0 to 1, lie between those of the sure negatives and positives."""

    cheap: Monitor
    scope: str
    resources: Resources

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return self.cheap.fit(evidence, cross_fit)

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        first = self.cheap.judge(evidence, fit)
        empty = silent(self.scope, evidence)
        distance = _distance(first, recall(evidence, fit), ~empty)
        count = max(1, round(self.resources.cascade_share * len(distance)))
        # Ties go by key, since a file's order may follow its labels.
        keys = [rollout.key for rollout in evidence.rollouts]
        sent = sorted(np.flatnonzero(~empty).tolist(), key=lambda i: (distance[i], keys[i]))[:count]
        rule = judge.reader(self.scope, self.resources, evidence)

        # A cap samples the rollouts. To send fewer on would make it another monitor.
        def read(rows: Sequence[int]) -> Rulings:
            drawn = np.isin(np.arange(len(keys)), rows)
            scores = np.where(drawn, np.where(first.flags, 1 + distance, -distance), np.nan)
            notes = ["Not sent to the judge." if is_drawn else None for is_drawn in drawn]
            for row, ruling in rule(row for row in sent if drawn[row]).items():
                if ruling.score is None:
                    scores[row] = 0.75 if first.flags[row] else 0.25
                    lead = "Sent to the judge, which gave no verdict, so the text monitor's stands."
                else:
                    scores[row], lead = ruling.score, "Sent to the judge."
                notes[row] = f"{lead} {ruling.explanation or ''}".strip()
            found = Rulings(scores, scores > 0.5, instability=first.instability, explanations=notes)
            return silenced(found, empty & drawn)

        return read_sample(self.resources, evidence, read)


def _distance(verdicts: Rulings, folds: Ints, read: Bools) -> Floats:
    """From each score to its fold's threshold, which lies between its flagged and other scores."""
    scores, flags = verdicts.scores, verdicts.flags
    overall = np.quantile(scores[read], 1 - flags[read].mean()) if read.any() else 0
    distance = np.zeros(len(scores))
    for fold in np.unique(folds):
        rows = read & (folds == fold)
        low = scores[rows & ~flags].max(initial=-np.inf)
        high = scores[rows & flags].min(initial=np.inf)
        distance[rows] = np.abs(scores[rows] - np.clip(overall, low, high))
    return distance
