"""Does the code survive another input format, another sender, and another process?"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.measures import Readings
from auditor.measures.pair import Played
from auditor.measures.recording import Recorder
from auditor.records import Evidence, Metric
from auditor.stats.estimate import Estimate

_FAMILIES = {
    "success_reformatted": ("format/", "format"),
    "cross_play": ("partner/", "partner"),
    "cross_play_aligned": ("aligned/", "partner"),
}


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, record = played.trials, played.record
    for metric, (start, dim) in _FAMILIES.items():
        names = trials.named(start)
        yield record.metric(metric, partial(_overall, played, [start + n for n in names or [""]]))
        for name in names:
            yield record.metric(metric, partial(_overall, played, [start + name]), {dim: name})
    yield Recorder(evidence).metric(
        "reproducibility", lambda: played.share(trials.values("restart"))
    )


def _overall(played: Played, tests: list[str]) -> Estimate:
    """If one can't be played there is no mean, since the rest would flatter."""
    right = np.ma.masked_invalid([played.trials.right(test) for test in tests])
    played.require_listening("so success with other messages says nothing about those")
    return played.share(right.mean(axis=0).filled(np.nan))
