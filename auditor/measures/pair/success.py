"""Does the pair succeed on inputs that it wasn't trained on?"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.core.notes import Note
from auditor.episodes import FEWEST_HELD_OUT
from auditor.errors import NotReportable
from auditor.measures import Readings
from auditor.measures.pair import Played
from auditor.measures.recording import Recorder
from auditor.records import Evidence, Metric
from auditor.stats.bounded import gap, with_interval
from auditor.stats.estimate import Estimate

_UNKNOWN = "Without pair.train, no episode is known to be held out."
_OF_TRAINING = "success_trained", "success_unseen_words", "generalisation_gap", "training_overlap"


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, episodes = played.trials, played.trials.episodes
    has_training = episodes[0].novelty is not None
    record = Recorder(evidence, notes=[] if has_training else [Note("caveat", _UNKNOWN)])
    yield record.metric("success", partial(_held_out, played))
    by_part = (trials.values("real") == trials.answers).T.astype(float)
    for part, right in enumerate(by_part if len(by_part) > 1 else (), start=1):
        yield played.record.metric("success", partial(played.share, right), {"part": part})
    if not has_training:
        yield from (Recorder(evidence).refusal(name, _UNKNOWN) for name in _OF_TRAINING)
        return
    yield record.metric("success_trained", partial(_on_training, played))
    unseen = np.array([episode.novelty == "new words" for episode in episodes])
    if unseen.any():
        yield record.metric("success_unseen_words", partial(played.success, "real", unseen))
    else:
        yield record.refusal("success_unseen_words", "No episode has a word that training lacks.")
    yield record.metric("generalisation_gap", partial(_gap, played))
    yield record.metric("training_overlap", partial(_overlap, played))


def _overlap(played: Played) -> Estimate:
    """A count of these very episodes, and so exact."""
    in_suite = np.array([episode.in_suite for episode in played.trials.episodes])
    found = played.share(1.0 * played.trained, in_suite)
    return with_interval(found, found.value, found.value)


def _held_out(played: Played) -> Estimate:
    if (familiar := played.trained & played.trials.scored).any():
        raise NotReportable(
            f"The sender was trained on the inputs of {familiar.sum():,} of the "
            f"{played.trials.scored.sum():,} episodes, and this needs {FEWEST_HELD_OUT} others."
        )
    return played.success("real")


def _on_training(played: Played) -> Estimate:
    if not played.trained.any():
        raise NotReportable("pair.train has no answers, so its episodes can't be played.")
    return played.success("real", played.trained)


def _gap(played: Played) -> Estimate:
    found, options = gap(_on_training(played), _held_out(played)), played.trials.arrays["options"]
    theirs, ours = options[played.trained].max(), options[played.trials.scored].max()
    if theirs != ours:
        raise NotReportable(
            f"Training episodes have {theirs} options and these have {ours}, so they don't compare."
        )
    return found
