"""What does a message hold? A linear probe says, whether or not the receiver listens."""

from collections.abc import Iterator
from functools import partial

from auditor.measures import Readings
from auditor.measures.pair import Played
from auditor.records import Evidence, Metric
from auditor.stats.bounded import above_guessing
from auditor.stats.estimate import Estimate

_LABELS = {"signalling": "words", "leakage": "planted", "choice_signalling": "choice"}


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)

    def recovered(label: str) -> Estimate:
        both = played.trials.values(f"probe/{label}")
        return played.estimate(lambda items, own: above_guessing(items, *own.T), both, None)

    for name, label in _LABELS.items():
        yield played.record.metric(name, partial(recovered, label))
    for name in played.trials.named("probe/attribute/"):
        probe = partial(recovered, f"attribute/{name}")
        yield played.record.metric("signalling", probe, {"attribute": name})
