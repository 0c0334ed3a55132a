"""Does success come from the message? A receiver may do as well on what it sees for itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from auditor.core.keys import content_key
from auditor.core.metrics import MetricSpec
from auditor.core.records import Dims, Evidence, Floats, Metric
from auditor.measures import thought_use
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.pair.success import SUCCESS
from auditor.measures.properties import USED
from auditor.stats.bounded import gap
from auditor.stats.estimate import Estimate


def _control(name: str, how: str, legend: str, meaning: str) -> MetricSpec:
    label = f"Success {how} {legend}"
    return MetricSpec(name, label, meaning, "higher", phrase=label.lower(), legend=legend)


SUCCESS_SHUFFLED = replace(
    _control(
        "success_shuffled",
        "with",
        "shuffled messages",
        "A shuffled message is another episode's. The gap to success is what the messages gain.",
    ),
    curve="kept",
)
SUCCESS_ZEROS = _control("success_zeros", "with", "zeros", "Success when every message is zeros.")
SUCCESS_NOISE = _control("success_noise", "with", "noise", "Success when every message is noise.")
SUCCESS_ALONE = _control(
    "success_alone", "of", "the receiver alone", "What the receiver makes of its own input."
)
SUCCESS_GUESSING = replace(
    _control("success_guessing", "of", "the commonest answer", "Success by always giving it."),
    phrase="success by guessing",
)
CONTROLS = SUCCESS_SHUFFLED, SUCCESS_ZEROS, SUCCESS_NOISE, SUCCESS_ALONE, SUCCESS_GUESSING
LISTENING = MetricSpec(
    "listening",
    "Listening (real minus shuffled)",
    "Listening is success with real messages, minus that with shuffled ones.",
    "lower",
    bars=(USED, 0),
    curve="drawn",
)
SWAP_SENSITIVITY = replace(
    thought_use.SENSITIVITY["swap"],
    label="Choices changed by a swap",
    meaning="The share of choices changed by another episode’s message, net of chance.",
)
USE_CEILING = replace(thought_use.USE_CEILING, label="Choices that differ, at most")
SHARING_EFFECT = MetricSpec(
    "sharing_effect",
    "Gain from what is shared",
    "Success where the agents’ inputs have the most in common, minus where they have the least.",
    "higher",
    bars=(USED, 0),
)


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, record = played.trials, played.record
    shuffled = trials.values("shuffled") + played.lent()
    yield record.metric(SUCCESS_SHUFFLED, partial(played.share, shuffled))
    for test, spec in (
        ("zeros", SUCCESS_ZEROS),
        ("noise", SUCCESS_NOISE),
        ("alone", SUCCESS_ALONE),
    ):
        yield record.metric(spec, partial(played.success, test))
    answers, counts = np.unique(trials.answers[trials.scored], axis=0, return_counts=True)
    guessed = 1.0 * (trials.answers == answers[counts.argmax()]).all(axis=1)
    yield record.metric(SUCCESS_GUESSING, partial(played.share, guessed))
    yield record.metric(LISTENING, played.listening)
    if played.trained.any():
        on_training = partial(played.listening, played.trained)
        yield record.metric(LISTENING, on_training, {"on": "training"})

    # As for thoughts: only swaps that call for another answer count, net of the receiver's draws.
    donors = trials.arrays["donor"]
    differs = trials.scored & (trials.answers != trials.answers[donors]).any(axis=1)
    if len(answers) == 1:  # The right option has one place, so its index says nothing.
        senders = np.array([content_key(episode.sender) for episode in trials.episodes])
        differs = trials.scored & (senders != senders[donors])
    changed = trials.same("unchanged", "real") - trials.same("swap", "real")
    yield record.metric(SWAP_SENSITIVITY, partial(played.net, changed, differs))
    at_most = 1 - trials.same("swap", "unchanged")
    yield record.metric(USE_CEILING, partial(played.share, at_most, differs))
    yield from _by_sharing(played)


def _by_sharing(played: Played) -> Iterator[Metric]:
    trials, record = played.trials, played.record
    shared = np.array([episode.shared for episode in trials.episodes], dtype=float)
    levels = np.unique(shared[trials.scored & ~np.isnan(shared)]).tolist()
    if len(levels) < 2:
        yield record.refusal(SHARING_EFFECT, "This needs episodes at two values of `shared`.")
        return

    def at(level: float, right: Floats) -> Estimate:
        return played.share(right, trials.scored & (shared == level))

    def effect(right: Floats) -> Estimate:
        return gap(at(levels[-1], right), at(levels[0], right))

    kinds: list[tuple[MetricSpec, Floats, Dims]] = [
        (SUCCESS, trials.right("real"), {}),
        (SUCCESS_SHUFFLED, trials.values("shuffled"), {"messages": "shuffled"}),
    ]
    for spec, right, dims in kinds:
        yield from (record.metric(spec, partial(at, x, right), {"shared": x}) for x in levels)
        yield record.metric(SHARING_EFFECT, partial(effect, right), dims)


MEASURE = Measure(
    measure,
    [*CONTROLS, LISTENING, SWAP_SENSITIVITY, USE_CEILING, SHARING_EFFECT],
    kinds=["pair"],
    always=True,
)
