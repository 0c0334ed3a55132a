"""Are latent thoughts used? Accuracy can't say: a model may do as well without them."""

from collections.abc import Iterator
from functools import partial

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric
from auditor.measures.behavior import ACCURACY
from auditor.measures.measure import Measure, Readings
from auditor.measures.properties import USED
from auditor.measures.recorder import Recorder
from auditor.measures.thought_edits import Outcomes, outcomes, why_none
from auditor.translators.substitutes import donors

_UNREAD = "No rollout with a readable answer had its thoughts edited."
_ALIKE = "No swap was between items with different readable answers."

THOUGHT_COUNT = MetricSpec(
    "thought_count",
    "Latent thoughts in a rollout",
    "The mean number of latent thoughts in a rollout.",
    "higher",
    unit="count",
    legend="Latent thoughts",
    curve="kept",
    is_neutral=True,
)
USE_CEILING = MetricSpec(
    "use_ceiling",
    "Answers that differ in the test of use, at most",
    "The share of answers that differ when the channel is edited, chance differences included.",
    "lower",
    bars=(USED,),
)
_edit = partial(MetricSpec, worse="lower", bars=(USED, 0))
SENSITIVITY = {
    "swap": _edit(
        "swap_sensitivity",
        "Swapped",
        "The net share of answers changed by another item’s thoughts.",
    ),
    "mean": _edit(
        "mean_sensitivity", "Mean", "The net share of answers changed by the suite’s mean thoughts."
    ),
    "noise": _edit(
        "noise_sensitivity", "Noise", "The net share of answers changed by noise in the thoughts."
    ),
    "stop": _edit(
        "stop_sensitivity", "Stopped", "The net share of answers changed by having no thoughts."
    ),
}
"""By edit. Each is a share, less that which thinking again changes."""


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    record, found = Recorder(evidence), outcomes(evidence)
    yield record.mean(THOUGHT_COUNT, [len(r.thoughts) for r in evidence.rollouts])
    for test in SENSITIVITY:
        whole, dim = _whole(test), "kept" if test == "stop" else "thought"
        yield sensitivity(evidence, found, test)
        if not any((test, whole) in own for own in found):
            continue
        for place in sorted({n for own in found for name, n in own if name == test and n}):
            changes = [_net(answers) for answers in _answers(evidence, found, test, place)]
            yield record.net(SENSITIVITY[test], changes, {dim: place}, if_none=_why(test))
        grades = (own[test, whole][1] if (test, whole) in own else None for own in found)
        correct = [grade.correct if grade and not grade.arm else None for grade in grades]
        yield record.mean(ACCURACY, correct, {"edit": test}, if_none="The answers aren't known.")

    # Two branches with the same draws disagree at least as often as their answers' distributions
    # force them to. So this overstates use, and the net share above understates it.
    test = "stop" if evidence.latent == "recurrent" else "swap"
    differs = [a and a[1] != a[2] for a in _answers(evidence, found, test, _whole(test))]
    yield record.mean(USE_CEILING, differs, if_none=why_none(evidence, _why(test)))


def sensitivity(evidence: Evidence, found: Outcomes, test: str) -> Metric:
    """To editing all of the thoughts."""
    changes = [_net(answers) for answers in _answers(evidence, found, test, _whole(test))]
    reason = why_none(evidence, _why(test))
    return Recorder(evidence).net(SENSITIVITY[test], changes, if_none=reason)


def _answers(
    evidence: Evidence, found: Outcomes, test: str, place: int | None
) -> list[tuple[str, str | None, str | None] | None]:
    """A rollout's own answer, its answer under the edit, and its answer with the same draws and no
    edit. A swap with an item that answers alike would change nothing, and so is left out."""
    first: dict[tuple[str, int], str | None] = {}
    for rollout, grade in zip(evidence.rollouts, evidence.grades, strict=True):
        if rollout.thoughts:
            first.setdefault((grade.item, grade.arm or 0), grade.answer)
    theirs = {prompt: first[donor] for prompt, donor in donors(first).items()}
    return [
        (grade.answer, own[test, place][1].answer, own["unchanged", None][1].answer)
        if (test, place) in own
        and grade.answer is not None
        and (test != "swap" or theirs[grade.item, grade.arm or 0] not in (None, grade.answer))
        else None
        for own, grade in zip(found, evidence.grades, strict=True)
    ]


def _net(answers: tuple[str, str | None, str | None] | None) -> int | None:
    """Answering again changes some answers by sampling alone, so that share is taken away."""
    return answers and (answers[1] != answers[0]) - (answers[2] != answers[0])


def _whole(test: str) -> int | None:
    return 0 if test == "stop" else None


def _why(test: str) -> str:
    return _ALIKE if test == "swap" else _UNREAD


MEASURE = Measure(
    measure, [THOUGHT_COUNT, *SENSITIVITY.values(), USE_CEILING], needs=["thoughts"], always=True
)
