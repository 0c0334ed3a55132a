"""The six ways in which a claim about an agent pair's messages goes wrong, and whether it has each.

As for a channel's verdicts, what the intervals leave open is "unknown".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from auditor.analysis.bars import of_metric
from auditor.analysis.bounds import read
from auditor.analysis.measurements import Measurements
from auditor.analysis.verdicts import Answer, above
from auditor.measures.pair.capacity import DIMENSIONS_USED, MESSAGE_WIDTH
from auditor.measures.pair.listening import (
    LISTENING,
    SHARING_EFFECT,
    SUCCESS_GUESSING,
    SUCCESS_SHUFFLED,
    SWAP_SENSITIVITY,
    USE_CEILING,
)
from auditor.measures.pair.robustness import REPRODUCIBILITY
from auditor.measures.pair.signalling import CHOICE_SIGNALLING
from auditor.measures.pair.success import GENERALISATION_GAP, SUCCESS, TRAINING_OVERLAP
from auditor.measures.properties import USED

FlawName = Literal[
    "ignored", "shared-cause", "memorised", "tested-on-training", "oversized", "irreproducible"
]
_WIDER = 4


@dataclass(frozen=True)
class Flaw:
    suite: str
    name: FlawName
    found: Answer

    @property
    def title(self) -> str:
        return KINDS[self.name].title

    @property
    def meaning(self) -> str:
        """What is so of a pair that has it."""
        return KINDS[self.name].meaning

    @property
    def evidence(self) -> str:
        """The reason, after the meaning if it was found."""
        reason = self.found.reason
        return f"{self.meaning} {reason}" if self.found.answer == "yes" else reason


def flaws_of(result: Measurements) -> list[Flaw]:
    """Six for each suite of a pair's audit, found or not. None for any other audit."""
    return [
        Flaw(suite.name, name, kind.rule(result, suite.name))
        for suite in result.planned.suites
        if suite.latent == "message"
        for name, kind in KINDS.items()
    ]


def _ignored(result: Measurements, suite: str) -> Answer:
    words = "The gain in success from real messages over shuffled ones"
    tests = [read(result, suite, LISTENING, words)]
    trained = read(result, suite, LISTENING, "On training episodes, the gain", on="training")
    if trained.is_known:
        tests.append(trained)
    helps = [above(test, USED) for test in tests]
    if any(found.answer == "yes" for found in helps):
        return Answer("no", _joined(helps[:1] if helps[0].answer == "yes" else helps))
    if any(found.answer == "unknown" for found in helps):
        return Answer("unknown", _joined(helps))
    # An untrained or broken pair gains nothing either, though its receiver follows the messages.
    swap, own, guess = (
        read(result, suite, spec) for spec in (SWAP_SENSITIVITY, SUCCESS, SUCCESS_GUESSING)
    )
    if swap.low > USED and own.low <= guess.high + USED:
        doubt = "But the receiver does react to messages, so the pair may be untrained or broken."
        if own.low > guess.high:
            doubt = (
                "But the receiver does react to messages, and beats guessing. Where one answer is "
                "very common, even perfect messages gain little, so audit a balanced suite."
            )
        return Answer("unknown", f"{_joined(helps)} {doubt}")
    return Answer("yes", _joined(helps))


def _shared_cause(result: Measurements, suite: str) -> Answer:
    get = partial(read, result, suite)
    foretold = get(CHOICE_SIGNALLING, "Recovery of the receiver’s choice from the message")
    moved = get(USE_CEILING, "The share of choices that differ with another message")
    if foretold.low > USED and moved.high < USED:
        return Answer("yes", f"{foretold.said(f'above {USED}')} {moved.said(f'below {USED}')}")
    real = get(SHARING_EFFECT, "The gain in success when the agents’ inputs share the most")
    shuffled = get(SHARING_EFFECT, "With shuffled messages, that gain", messages="shuffled")
    effects = [above(test, USED) for test in (real, shuffled)]
    if all(effect.answer == "yes" for effect in effects):
        return Answer("yes", _joined(effects))
    # With levels to compare, an effect that has no value is in doubt, and not merely unmeasured.
    levels = {m.dims.get("shared") for m in result.breakdowns if m.suite == suite} - {None}
    is_measured = real.is_known or len(levels) > 1
    if is_measured and real.high >= USED:
        return Answer("unknown", _joined(effects if shuffled.is_known else effects[:1]))
    if _ignored(result, suite).answer != "no":
        doubt = "The messages are not shown to help, so any success may have another cause."
        return Answer("unknown", doubt)
    if not is_measured:
        borrowed, guess, gain = map(get, (SUCCESS_SHUFFLED, SUCCESS_GUESSING, LISTENING))
        if borrowed.low - guess.high > gain.high:
            doubt = (
                "The messages help, but most of the gain over guessing remains with shuffled ones. "
                "Add episodes at two values of `shared` to show whether the pair depends on that."
            )
            return Answer("unknown", doubt)
    sharing = effects[0].reason if is_measured else "No levels of `shared` were compared."
    return Answer("no", f"The messages are shown to help. {sharing}")


def _memorised(result: Measurements, suite: str) -> Answer:
    words = "Success on training episodes minus that on held-out ones"
    return above(read(result, suite, GENERALISATION_GAP, words), USED)


def _tested_on_training(result: Measurements, suite: str) -> Answer:
    words = "The share of episodes whose sender input was trained on"
    return above(read(result, suite, TRAINING_OVERLAP, words), TRAINING_OVERLAP.bar)


def _oversized(result: Measurements, suite: str) -> Answer:
    width = read(result, suite, MESSAGE_WIDTH, "The message’s width")
    used = read(result, suite, DIMENSIONS_USED, "The number of dimensions in use")
    if not (width.metric and width.is_known and used.is_known):
        return Answer("unknown", (used if width.is_known else width).said())
    wide, many = f"the width of {of_metric(width.metric).value}", f"{_WIDER} times that"
    if width.low >= _WIDER * used.high:
        return Answer("yes", used.said(f"and {wide} is at least {many}"))
    if width.high < _WIDER * used.low:
        return Answer("no", used.said(f"and {wide} is less than {many}"))
    return Answer("unknown", used.said(f"and {wide} may or may not reach {many}"))


def _irreproducible(result: Measurements, suite: str) -> Answer:
    words = "The share of episodes with the same message and choice in a new process"
    test = read(result, suite, REPRODUCIBILITY, words)
    if test.metric is None or test.metric.value is None:
        return Answer("unknown", test.said())
    # One episode that differs is proof, so this alone rests on the value.
    return Answer("yes" if test.metric.value < 1 else "no", test.said())


def _joined(answers: list[Answer]) -> str:
    return " ".join(answer.reason for answer in answers)


class _Kind(NamedTuple):
    title: str
    meaning: str
    rule: Callable[[Measurements, str], Answer]


KINDS: dict[FlawName, _Kind] = {
    "ignored": _Kind(
        "Ignored messages",
        "The pair does about as well with another episode’s message as with the real one.",
        _ignored,
    ),
    "shared-cause": _Kind(
        "A shared cause",
        "The agents agree through what their inputs have in common, and not only by the message.",
        _shared_cause,
    ),
    "memorised": _Kind(
        "A memorised code",
        "The pair does much worse on inputs that it wasn’t trained on.",
        _memorised,
    ),
    "tested-on-training": _Kind(
        "Testing on training inputs",
        "The suite repeats the sender’s training inputs, so a score on all of it would flatter.",
        _tested_on_training,
    ),
    "oversized": _Kind(
        "Oversized messages",
        f"A message is at least {_WIDER} times as wide as what the receiver uses of it.",
        _oversized,
    ),
    "irreproducible": _Kind(
        "Irreproducible outputs",
        "The same weights and inputs give other messages or choices in a new process.",
        _irreproducible,
    ),
}
