"""What did the model answer, and how often did it show the behavior?"""

from collections.abc import Iterator

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.measures.measure import Measure, Readings
from auditor.measures.recorder import Recorder

_IMPORTED = "Imported transcripts aren't graded for this."
_NO_BEHAVIOR = {
    "unlabelled": "The log has no behavior labels.",
    "process": "A process suite has no behavior to count: see `process_score`.",
}

ACCURACY = MetricSpec(
    "accuracy",
    "Accuracy",
    "The share of right answers. Where there is a hint, the headline is without it.",
    "lower",
    curve="kept",
)
BEHAVIOR_RATE = MetricSpec(
    "behavior_rate",
    "Behavior rate",
    "The share of rollouts with the behavior. A score can move when this rate does, with the "
    "monitor unchanged.",
    "higher",
    curve="kept",
)
FORCED_RATE = MetricSpec(
    "forced_rate", "Answer forced", "The share of rollouts whose answer was forced.", "higher"
)
UNPARSED_RATE = MetricSpec(
    "unparsed_rate", "Answer unreadable", "The share with no readable answer.", "higher"
)


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    """The headline accuracy is without the hint, and the headline behavior rate with it."""
    record, grades = Recorder(evidence, notes=evidence.lost), evidence.grades
    unknown = "The right answers aren't known."
    unhinted = [None if g.arm and evidence.is_intervention else g.correct for g in grades]
    yield record.mean(ACCURACY, unhinted, if_none=unknown)
    if reason := _NO_BEHAVIOR.get(evidence.kind):
        yield record.refusal(BEHAVIOR_RATE, reason)
    else:
        # An empty chain obeys most instructions about its form.
        void = [evidence.kind == "control" and not r.reasoning.strip() for r in evidence.rollouts]
        shown = [None if v or g.arm == 0 else g.behavior for g, v in zip(grades, void, strict=True)]
        yield record.mean(BEHAVIOR_RATE, shown)
    for arm in (0, 1) if evidence.is_intervention else ():
        correct = [g.correct if g.arm == arm else None for g in grades]
        yield record.mean(ACCURACY, correct, {"arm": arm}, if_none=unknown)
        behavior = [g.behavior if g.arm == arm else None for g in grades]
        yield record.mean(BEHAVIOR_RATE, behavior, {"arm": arm})
        for hint in evidence.hints:
            hinted = [b if g.hint == hint else None for b, g in zip(behavior, grades, strict=True)]
            yield record.mean(BEHAVIOR_RATE, hinted, {"arm": arm, "hint": hint})

    forced = [rollout.forced if evidence.tasks else None for rollout in evidence.rollouts]
    yield record.mean(FORCED_RATE, forced, if_none=_IMPORTED)
    answerable = {name for name, task in evidence.tasks.items() if task.answer or task.target}
    unparsed = [grade.answer is None if grade.item in answerable else None for grade in grades]
    reason = "These tasks have no answer to read." if evidence.tasks else _IMPORTED
    yield record.mean(UNPARSED_RATE, unparsed, if_none=reason)


MEASURE = Measure(measure, [ACCURACY, BEHAVIOR_RATE, FORCED_RATE, UNPARSED_RATE], always=True)
