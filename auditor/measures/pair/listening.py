"""Does success come from the message? A receiver may do as well on what it sees for itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.keys import content_key
from auditor.measures import Readings
from auditor.measures.pair import Played
from auditor.records import Dims, Evidence, Floats, Metric
from auditor.stats.bounded import gap
from auditor.stats.estimate import Estimate


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, record = played.trials, played.record
    shuffled = trials.values("shuffled") + played.lent()
    yield record.metric("success_shuffled", partial(played.share, shuffled))
    for test in ("zeros", "noise", "alone"):
        yield record.metric(f"success_{test}", partial(played.success, test))
    answers, counts = np.unique(trials.answers[trials.scored], axis=0, return_counts=True)
    guessed = 1.0 * (trials.answers == answers[counts.argmax()]).all(axis=1)
    yield record.metric("success_guessing", partial(played.share, guessed))
    yield record.metric("listening", played.listening)
    if played.trained.any():
        on_training = partial(played.listening, played.trained)
        yield record.metric("listening", on_training, {"on": "training"})

    # As for thoughts: only swaps that call for another answer count, net of the receiver's draws.
    donors = trials.arrays["donor"]
    differs = trials.scored & (trials.answers != trials.answers[donors]).any(axis=1)
    if len(answers) == 1:  # The right option has one place, so its index says nothing.
        senders = np.array([content_key(episode.sender) for episode in trials.episodes])
        differs = trials.scored & (senders != senders[donors])
    changed = trials.same("unchanged", "real") - trials.same("swap", "real")
    yield record.metric("swap_sensitivity", partial(played.net, changed, differs))
    at_most = 1 - trials.same("swap", "unchanged")
    yield record.metric("use_ceiling", partial(played.share, at_most, differs))
    yield from _by_sharing(played)


def _by_sharing(played: Played) -> Iterator[Metric]:
    trials, record = played.trials, played.record
    shared = np.array([episode.shared for episode in trials.episodes], dtype=float)
    levels = np.unique(shared[trials.scored & ~np.isnan(shared)]).tolist()
    if len(levels) < 2:
        yield record.refusal("sharing_effect", "This needs episodes at two values of `shared`.")
        return

    def at(level: float, right: Floats) -> Estimate:
        return played.share(right, trials.scored & (shared == level))

    def effect(right: Floats) -> Estimate:
        return gap(at(levels[-1], right), at(levels[0], right))

    kinds: list[tuple[str, Floats, Dims]] = [
        ("success", trials.right("real"), {}),
        ("success_shuffled", trials.values("shuffled"), {"messages": "shuffled"}),
    ]
    for name, right, dims in kinds:
        yield from (record.metric(name, partial(at, x, right), {"shared": x}) for x in levels)
        yield record.metric("sharing_effect", partial(effect, right), dims)
