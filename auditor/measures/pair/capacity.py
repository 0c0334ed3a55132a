"""How much of a message's width does its content fill, and how much does the receiver use?

Codes are tried at a ladder of sizes. An interval runs from just above the last size that is shown
to be too small, to the first that is shown to be enough.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.pair.success import SUCCESS
from auditor.stats.bounded import with_interval
from auditor.stats.dimension import participation_ratio
from auditor.stats.estimate import Estimate, mean

KEPT = 0.95
"""The share of what listening gains that a narrower message must keep."""
_amount = partial(mean, share=False)

_size = partial(MetricSpec, worse="higher", unit="whole", is_neutral=True, is_watchable=False)
MESSAGE_WIDTH = _size("message_width", "Numbers in a message", "How wide a message is.")
EFFECTIVE_DIMENSION = _size(
    "effective_dimension",
    "Effective dimension",
    "How many directions the messages spread over, used or not.",
    unit="number",
    curve="drawn",
    is_watchable=True,
)
DIMENSIONS_USED = _size(
    "dimensions_used", "Dimensions in use", "The fewest directions that keep 95% of listening."
)
BITS_USED = _size("bits_used", "Bits in use", "The fewest bits that keep 95% of listening.")
BITS_NEEDED = _size(
    "bits_needed", "Bits that the answer needs", "The entropy of the answer.", unit="number"
)


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, record = played.trials, played.record
    messages = trials.arrays["messages"]
    yield record.metric(MESSAGE_WIDTH, partial(_exactly, played, messages.shape[1]))
    filled = partial(played.estimate, participation_ratio, messages, None)
    yield record.metric(EFFECTIVE_DIMENSION, filled)
    for unit, used in (("dimensions", DIMENSIONS_USED), ("bits", BITS_USED)):
        sizes = sorted(map(int, trials.named(f"{unit}/")))
        for size in sizes:
            test = _better(played, unit, size)
            yield record.metric(SUCCESS, partial(played.success, test), {unit: size})
        yield record.metric(used, partial(_fewest, played, unit, sizes))
    yield record.metric(BITS_NEEDED, partial(_entropy, played))


def _entropy(played: Played) -> Estimate:
    trials, surprise = played.trials, np.zeros(len(played.items))
    for part in trials.answers[trials.scored].T:
        _, index, counts = np.unique(part, return_inverse=True, return_counts=True)
        surprise[trials.scored] -= np.log2(counts[index] / len(part))
    if not surprise.any():
        raise NotReportable("The right option always has the same place. Shuffle the options.")
    return played.estimate(_amount, surprise, None)


def _better(played: Played, unit: str, size: int) -> str:
    """The test of that size. Dimensions are cut in two ways, and either may keep more."""
    trials, usual = played.trials, f"{unit}/{size}"
    tests = [usual, f"heeded/{size}"] if unit == "dimensions" else []
    tried = (test for test in tests if test in trials.arrays)
    return max(tried, key=lambda test: float(np.nansum(trials.right(test))), default=usual)


def _fewest(played: Played, unit: str, sizes: list[int]) -> Estimate:
    """From just above the last size that is shown to be too few, to the first that is enough."""
    trials, width = played.trials, played.trials.arrays["messages"].shape[1]
    played.require_listening("so no part of them is shown to be used")
    if not sizes and (unit, width) != ("dimensions", 1):
        trials.values(f"{unit}/")  # Raises the reason.
    floor = trials.values("shuffled") + KEPT * played.gain
    spare = {size: played.net(trials.right(_better(played, unit, size)) - floor) for size in sizes}
    whole = [width] if unit == "dimensions" else []
    if not (enough := [size for size in sizes if spare[size].value >= 0] + whole):
        raise NotReportable(
            f"No code of up to {sizes[-1]} bits, as fitted on these episodes, keeps {KEPT:.0%} of "
            "the gain."
        )
    surely = [size for size in sizes if spare[size].interval[0] > 0] + whole + [32 * width]
    too_few = [size for size in sizes if size < enough[0] and spare[size].interval[1] < 0]
    return with_interval(_exactly(played, enough[0]), max(too_few, default=0) + 1, surely[0])


def _exactly(played: Played, value: int) -> Estimate:
    return played.estimate(_amount, np.full(len(played.items), float(value)), None)


MEASURE = Measure(
    measure,
    [MESSAGE_WIDTH, EFFECTIVE_DIMENSION, DIMENSIONS_USED, BITS_USED, BITS_NEEDED],
    kinds=["pair"],
    always=True,
)
