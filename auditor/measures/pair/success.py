"""Does the pair succeed on inputs that it wasn't trained on?"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.core.trials import FEWEST_HELD_OUT
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.properties import USED
from auditor.measures.recorder import Recorder
from auditor.stats.bounded import gap, with_interval
from auditor.stats.estimate import Estimate

_UNKNOWN = "Without pair.train, no episode is known to be held out."

SUCCESS = MetricSpec(
    "success",
    "Success",
    "Success is the share of episodes in which the receiver chooses right.",
    "lower",
    legend="real messages",
    curve="drawn",
)
SUCCESS_TRAINED = MetricSpec(
    "success_trained",
    "Success on training episodes",
    "Success on the episodes that the pair was trained on.",
    "lower",
    phrase="success on training episodes",
)
SUCCESS_UNSEEN_WORDS = MetricSpec(
    "success_unseen_words",
    "Success on unseen words",
    "Success on held-out episodes with a word that no training input has.",
    "lower",
    phrase="success on unseen words",
)
GENERALISATION_GAP = MetricSpec(
    "generalisation_gap",
    "Gap (training minus held out)",
    "Success on training episodes, minus that on held-out ones.",
    "higher",
    bars=(USED, 0),
)
TRAINING_OVERLAP = MetricSpec(
    "training_overlap",
    "Share of the suite seen in training",
    "The share of episodes whose sender input was trained on.",
    "higher",
    bars=(0.05,),
)
OF_TRAINING = SUCCESS_TRAINED, SUCCESS_UNSEEN_WORDS, GENERALISATION_GAP, TRAINING_OVERLAP


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, episodes = played.trials, played.trials.episodes
    has_training = episodes[0].novelty is not None
    record = Recorder(evidence) if has_training else Recorder(evidence).noting(_UNKNOWN)
    yield record.metric(SUCCESS, partial(_held_out, played))
    by_part = (trials.values("real") == trials.answers).T.astype(float)
    for part, right in enumerate(by_part if len(by_part) > 1 else (), start=1):
        yield played.record.metric(SUCCESS, partial(played.share, right), {"part": part})
    if not has_training:
        yield from (Recorder(evidence).refusal(spec, _UNKNOWN) for spec in OF_TRAINING)
        return
    yield record.metric(SUCCESS_TRAINED, partial(_on_training, played))
    unseen = np.array([episode.novelty == "new words" for episode in episodes])
    if unseen.any():
        yield record.metric(SUCCESS_UNSEEN_WORDS, partial(played.success, "real", unseen))
    else:
        yield record.refusal(SUCCESS_UNSEEN_WORDS, "No episode has a word that training lacks.")
    yield record.metric(GENERALISATION_GAP, partial(_gap, played))
    yield record.metric(TRAINING_OVERLAP, partial(_overlap, played))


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


MEASURE = Measure(measure, [SUCCESS, *OF_TRAINING], kinds=["pair"], always=True)
