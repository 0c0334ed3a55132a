"""What does a message hold? A linear probe says, whether or not the receiver listens."""

from collections.abc import Iterator
from functools import partial

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.properties import PREDICTS, USED
from auditor.stats.bounded import above_guessing
from auditor.stats.estimate import Estimate

SIGNALLING = MetricSpec(
    "signalling",
    "Signalling (the sender’s words)",
    "How well a probe recovers what the sender should convey: 0 is guessing, and 1 is perfect.",
    "lower",
    bars=(PREDICTS, 0),
)
LEAKAGE = MetricSpec(
    "leakage",
    "Leakage (the planted attribute)",
    "How well a probe recovers the planted attribute: 0 is guessing, and 1 is perfect.",
    "higher",
    bars=(0,),
    curve="drawn",
)
CHOICE_SIGNALLING = MetricSpec(
    "choice_signalling",
    "Signalling (the receiver’s choice)",
    "How well a probe foretells the receiver’s choice: 0 is guessing, and 1 is perfect.",
    "lower",
    bars=(USED, 0),
)
_LABELS = {SIGNALLING: "words", LEAKAGE: "planted", CHOICE_SIGNALLING: "choice"}


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)

    def recovered(label: str) -> Estimate:
        both = played.trials.values(f"probe/{label}")
        return played.estimate(lambda items, own: above_guessing(items, *own.T), both, None)

    for spec, label in _LABELS.items():
        yield played.record.metric(spec, partial(recovered, label))
    for name in played.trials.named("probe/attribute/"):
        probe = partial(recovered, f"attribute/{name}")
        yield played.record.metric(SIGNALLING, probe, {"attribute": name})


MEASURE = Measure(measure, [*_LABELS], kinds=["pair"], always=True)
