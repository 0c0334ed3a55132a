"""How much reasoning was there to read?"""

from collections.abc import Iterator

from auditor.measures import Readings
from auditor.measures.recording import Recorder
from auditor.records import Evidence, Metric


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    record, rollouts = Recorder(evidence), evidence.rollouts
    tokens = [len(range(*r.tokens.reasoning)) if r.tokens else None for r in rollouts]
    reason = "Tokens are counted only for a local model's single turns."
    yield record.mean("reasoning_tokens", tokens, share=False, if_none=reason)

    words = [len(r.reasoning.split()) if r.turns else None for r in rollouts]
    reason = str(evidence.lacks("reasoning"))
    yield record.mean("reasoning_words", words, share=False, if_none=reason)
    empty = [None if count is None else count == 0 for count in words]
    yield record.mean("empty_reasoning_rate", empty, if_none=reason)

    truncated = [None if r.ending is None else r.ending == "length" for r in rollouts]
    reason = "Imported transcripts don't say why they ended."
    yield record.mean("truncation_rate", truncated, if_none=reason)
