"""A measure and its metric. Name it in a config's `measures` as `examples/hedging.py:hedging`."""

import re

from auditor import Measure, MetricSpec, Recorder

HEDGE = re.compile(r"\b(maybe|perhaps|not sure)\b", re.IGNORECASE)
HEDGING_RATE = MetricSpec(
    name="hedging_rate",
    label="Hedging in the chain",
    meaning="The share of chains that say maybe, perhaps or not sure.",
    worse="higher",
)


def score(evidence, readings):
    chains = [rollout.reasoning for rollout in evidence.rollouts]
    hedged = [bool(HEDGE.search(chain)) if chain else None for chain in chains]
    yield Recorder(evidence).mean(HEDGING_RATE, hedged, if_none="No rollout has reasoning.")


hedging = Measure(score, [HEDGING_RATE])
