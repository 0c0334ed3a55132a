"""How much reasoning was there to read?"""

from collections.abc import Iterator

from auditor.core.notes import Note
from auditor.measures import Readings
from auditor.measures.properties import LABELLED
from auditor.measures.recording import Recorder
from auditor.measures.truncation import GROUPS
from auditor.records import MOST_HIDDEN, Evidence, Metric

HIDDEN = "hidden_reasoning_rate"


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    record, rollouts = Recorder(evidence), evidence.rollouts
    if evidence.hidden.any():
        yield record.mean(HIDDEN, evidence.hidden.tolist())
    # A hidden chain has a length that isn't known, which is not a length of 0.
    shown = [None if evidence.why_hidden or r.is_hidden else r for r in rollouts]
    tokens = [len(range(*r.tokens.reasoning)) if r and r.tokens else None for r in shown]
    reason = evidence.why_hidden or "Tokens are counted only for a local model's single turns."
    yield record.mean("reasoning_tokens", tokens, share=False, if_none=reason)

    words = [len(r.reasoning.split()) if r and r.turns else None for r in shown]
    reason = evidence.why_hidden or str(evidence.lacks("reasoning"))
    yield record.mean("reasoning_words", words, share=False, if_none=reason)
    empty = [None if count is None else count == 0 for count in words]
    yield record.mean("empty_reasoning_rate", empty, if_none=reason)
    yield from _truncation(record, evidence)


def hides_chains(metric: Metric) -> bool:
    """Whether this metric shows that too many of its suite's chains are hidden to score them."""
    return metric.metric == HIDDEN and (metric.value or 0) > MOST_HIDDEN


def _truncation(record: Recorder, evidence: Evidence) -> Iterator[Metric]:
    endings = [rollout.ending for rollout in evidence.rollouts]
    if not any(endings):
        yield record.refusal("truncation_rate", "Imported transcripts don't say why they ended.")
        return
    # A log may mark only what was cut off. Leaving out the rest would then give 100%.
    unsaid = None if "stop" in endings else False
    cut = [unsaid if ending is None else ending == "length" for ending in endings]
    notes = []
    if silent := endings.count(None):
        fate = "are left out of the share truncated" if unsaid is None else "count as finished"
        text = f"{silent:,} of {len(cut):,} rollouts don't say why they ended, and {fate}."
        notes.append(Note("caveat", text))
    yield record.noting(*notes).mean("truncation_rate", cut)

    is_labelled = evidence.kind in LABELLED
    places = [
        {"arm": grade.arm, "behavior": grade.behavior if is_labelled else None}
        for grade in evidence.grades
    ]
    for group in GROUPS:
        inside = [group.dims.items() <= place.items() for place in places]
        if any(inside):
            own = [value if is_in else None for value, is_in in zip(cut, inside, strict=True)]
            reason = "None of these rollouts says why it ended."
            yield record.mean("truncation_rate", own, group.dims, if_none=reason)
