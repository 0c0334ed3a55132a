"""Does the code survive another input format, another sender, and another process?"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.recorder import Recorder
from auditor.stats.estimate import Estimate

SUCCESS_REFORMATTED = MetricSpec(
    "success_reformatted",
    "Success in another format",
    "Success when the sender’s input comes in other formats.",
    "lower",
)
CROSS_PLAY = MetricSpec(
    "cross_play", "Cross-play", "Success with a separately trained pair’s sender.", "lower"
)
CROSS_PLAY_ALIGNED = MetricSpec(
    "cross_play_aligned",
    "Cross-play after a linear map",
    "Cross-play once the partner’s messages are mapped onto this pair’s.",
    "lower",
)
REPRODUCIBILITY = MetricSpec(
    "reproducibility",
    "Reproducibility",
    "The share of episodes with the same message and choice in a new process.",
    "lower",
)
_FAMILIES = {
    SUCCESS_REFORMATTED: ("format/", "format"),
    CROSS_PLAY: ("partner/", "partner"),
    CROSS_PLAY_ALIGNED: ("aligned/", "partner"),
}


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, record = played.trials, played.record
    for metric, (start, dim) in _FAMILIES.items():
        names = trials.named(start)
        yield record.metric(metric, partial(_overall, played, [start + n for n in names or [""]]))
        for name in names:
            yield record.metric(metric, partial(_overall, played, [start + name]), {dim: name})
    yield Recorder(evidence).metric(REPRODUCIBILITY, lambda: played.share(trials.values("restart")))


def _overall(played: Played, tests: list[str]) -> Estimate:
    """If one can't be played there is no mean, since the rest would flatter."""
    right = np.ma.masked_invalid([played.trials.right(test) for test in tests])
    played.require_listening("so success with other messages says nothing about those")
    return played.share(right.mean(axis=0).filled(np.nan))


MEASURE = Measure(measure, [*_FAMILIES, REPRODUCIBILITY], kinds=["pair"], always=True)
