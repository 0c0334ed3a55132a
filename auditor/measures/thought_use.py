"""Are latent thoughts used? Accuracy can't say: a model may do as well without them."""

from collections.abc import Iterator

from auditor.measures import Readings
from auditor.measures.recording import Recorder
from auditor.measures.rethinking import REPLACEMENTS, Outcomes, outcomes, why_none
from auditor.records import Evidence, Metric

_UNREAD = "No rollout with a readable answer had its thoughts edited."


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    if not evidence.latent:
        return
    record, found = Recorder(evidence), outcomes(evidence)
    yield record.mean("thought_count", [len(r.thoughts) for r in evidence.rollouts], share=False)
    for test in (*REPLACEMENTS, "stop"):
        whole, dim = (0, "kept") if test == "stop" else (None, "thought")
        yield sensitivity(evidence, found, test)
        if not any((test, whole) in own for own in found):
            continue
        for place in sorted({n for own in found for name, n in own if name == test and n}):
            changes = _changes(evidence, found, test, place)
            yield record.net(f"{test}_sensitivity", changes, {dim: place}, if_none=_UNREAD)
        grades = (own[test, whole][1] if (test, whole) in own else None for own in found)
        correct = [grade.correct if grade and not grade.arm else None for grade in grades]
        yield record.mean("accuracy", correct, {"edit": test}, if_none="The answers aren't known.")


def sensitivity(evidence: Evidence, found: Outcomes, test: str) -> Metric:
    """To editing all of the thoughts."""
    changes = _changes(evidence, found, test, 0 if test == "stop" else None)
    reason = why_none(evidence, _UNREAD)
    return Recorder(evidence).net(f"{test}_sensitivity", changes, if_none=reason)


def _changes(evidence: Evidence, found: Outcomes, test: str, place: int | None) -> list[int | None]:
    """Answering again changes some answers by sampling alone, so that share is taken away."""
    return [
        (own[test, place][1].answer != g.answer) - (own["unchanged", None][1].answer != g.answer)
        if (test, place) in own and g.answer is not None
        else None
        for own, g in zip(found, evidence.grades, strict=True)
    ]
