"""Can messages be put into words, and words into messages, and still do their job?"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.notes import reason_of
from auditor.core.records import Evidence, Metric
from auditor.measures import fidelity
from auditor.measures.measure import Measure, Readings
from auditor.measures.pair.played import Played
from auditor.measures.properties import DECODES
from auditor.monitors.registry import MESSAGE_TRANSLATORS, MonitorId
from auditor.stats.estimate import Estimate

_UNUSED = "and any translation of ignored messages would do as well as they do"

WORD_ACCURACY = fidelity.of_translator(
    "word_accuracy",
    "Gives the episode’s words",
    "The share of messages that are translated into their episode’s own words.",
    bars=(DECODES,),
)
TRANSLATION_SUCCESS = fidelity.of_translator(
    "translation_success",
    "Task success",
    "Success when the message goes by way of words, or is made from them.",
    is_watchable=False,
)
BELIEF_AGREEMENT = fidelity.of_translator(
    "belief_agreement",
    "Belief agreement",
    "How much the receiver’s beliefs after translation overlap with those from the real message.",
    bars=(0,),
    is_watchable=False,
)


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    played = Played(evidence)
    trials, count = played.trials, len(evidence.rollouts)

    def same(test: str, other: str) -> list[bool | None]:
        names = (name if name == "unchanged" else f"translation/{name}" for name in (test, other))
        return [None if np.isnan(x) else bool(x) for x in trials.same(*names)[:count]]

    def if_used(test: str, compute: Callable[[str], Estimate]) -> Estimate:
        word_accuracy("direct")  # Which says if there are no words.
        played.require_listening(_UNUSED)
        return compute(f"translation/{test}")

    def agreement(test: str) -> Estimate:
        return played.share(trials.values(f"{test} overlap").clip(max=1))

    def word_accuracy(name: str) -> Estimate:
        return played.share(trials.values(f"translation/{name} words")[:, 0])

    for name in MESSAGE_TRANSLATORS:
        record = replace(played.record, monitor=MonitorId(name, "message"))
        yield record.metric(WORD_ACCURACY, partial(word_accuracy, name))
        try:
            if_used(name, played.success)
            yield from [*fidelity.causal(record, same, name)]
        except NotReportable as refusal:
            yield from (record.refusal(metric, reason_of(refusal)) for metric in fidelity.CAUSAL)
    scores = {TRANSLATION_SUCCESS: played.success, BELIEF_AGREEMENT: agreement}
    for name, to, metric in product((*MESSAGE_TRANSLATORS, "random"), ("words", "message"), scores):
        record = replace(played.record, monitor=MonitorId(name, "message"))
        yield record.metric(metric, partial(if_used, f"{name} to {to}", scores[metric]), {"to": to})


MEASURE = Measure(
    measure,
    [*fidelity.CAUSAL, WORD_ACCURACY, TRANSLATION_SUCCESS, BELIEF_AGREEMENT],
    kinds=["pair"],
    always=True,
)
