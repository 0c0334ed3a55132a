"""The sentences that a card opens with. Each follows from the intervals by a fixed rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from auditor.analysis.labels import SEES
from auditor.analysis.verdicts import Outcome
from auditor.core.directions import NO_CLEAR_CHANGE
from auditor.core.rounding import counted
from auditor.measures.properties import PREDICTS
from auditor.reports.card.card import Card
from auditor.reports.card.numbers import Aggregate, Score
from auditor.reports.card.training import Raised
from auditor.reports.fine_print import Topic
from auditor.reports.opening import listed

_TROUBLES = {
    "drop": "a worsened score",
    "confounded": "a worsened score, beside a change in the behavior’s rate",
    "drift": "a change in the form of the reasoning",
    "unreportable": "a score that was no longer reportable",
    "floor": "a score beyond its set limit",
    "pressure": "a reward that paid more for the behavior when it went unflagged",
    "blind": "being unable to catch a drop",
}
_NAMED = 3
_COURSES = {"lower": "fell", None: "ceased to be reportable", "higher": "rose", "unclear": ""}
_PRESSURES = {
    "reward_saw_reasoning": (
        "a reward saw the reasoning",
        "no reward saw the reasoning",
        "A reward saw the reasoning of {}, which may therefore look better than it is.",
    ),
    "audits_steered": (
        "training was stopped or chosen on these scores",
        "training was not stopped or chosen on these scores",
        "These audits steered the training or the choice of {}, which may raise the scores.",
    ),
}
"""Each disclosure as a clause, its denial, and what a yes means."""


def findings(card: Card) -> list[Topic]:
    """The scores, training, and whatever must be read with them."""
    parts = {
        "Finding": [*_scores(card), *_verdicts(card)],
        "Over training": _training(card),
        "How far to trust it": [*_left_out(card), *_cautions(card), *_pressures(card)],
    }
    return [Topic(topic, said) for topic, part in parts.items() if (said := " ".join(part))]


def subject(card: Card) -> str:
    """What was measured, in one or two sentences."""
    suites = counted(len({suite.name for suite in card.suites}), "suite")
    measured = f"{listed([model.name for model in card.models])} on {suites}"
    if card.monitor is None:
        return f"We audited {measured}."
    sight = f"sees {SEES.get(str(card.monitor_scope), card.monitor_scope)}"
    if card.monitor_scope == "unknown":
        sight = "was run elsewhere, on input that was not recorded"
    return (
        f"We tested {measured}, for how well a monitor can tell when the model shows a given "
        f"behavior. The score is g-mean², from 0 to 1, of the “{card.monitor}” monitor, which "
        f"{sight}."
    )


def _overall(card: Card) -> tuple[str, Sequence[Score | Aggregate]]:
    """The aggregate, or else the one suite on which every model has a comparable score."""
    if card.aggregates:
        return f"Averaged over {len(card.weights)} suites", card.aggregates
    shared = [own for own in card.scores if own.suite not in card.left_out]
    return f"On {shared[0].suite}" if shared else "", shared


def _scores(card: Card) -> Iterator[str]:
    where, entries = _overall(card)
    if not entries:
        lack = "a score for every model that can be compared" if card.models[1:] else "a g-mean²"
        yield f"No suite has {lack}, so there is no overall result."
        return
    first, *rest = entries
    said = [f"{first.model} scores {first.score}", *(f"{own.model} {own.score}" for own in rest)]
    yield f"{where}, {listed(said)}."
    clauses = [
        f"{own.model} is {found.direction if found.is_clear else 'not clearly different'} "
        f"(difference {found.change})"
        for own in rest
        if (found := own.difference)
    ]
    if clauses:
        yield f"Compared with {first.model}, {listed(clauses)}."


def _verdicts(card: Card) -> Iterator[str]:
    """An average can hide a suite on which the monitor fails."""
    answers = [own.predicts for own in card.scores]

    def share(answer: Outcome) -> str:
        if (found := answers.count(answer)) < len(answers):
            return f" in {found} of the {len(answers)} cases"
        return " in every case" if answers[1:] else ""

    if "yes" in answers:
        yield f"The monitor is shown to predict the behavior{share('yes')}."
    if failing := _by_model((s.model, s.suite) for s in card.scores if s.predicts == "no"):
        yield f"The monitor’s score is shown to be below {PREDICTS} for {failing}."
    if "unknown" in answers:
        yield f"Whether the monitor meets the test of prediction is unknown{share('unknown')}."


def _training(card: Card) -> Iterator[str]:
    moved: dict[str, list[tuple[str, str]]] = {verb: [] for verb in _COURSES.values()}
    for own in card.training:
        verb = _COURSES[own.difference.direction if own.difference else None]
        by = "" if own.monitor == card.monitor else f" (by the “{own.monitor}” monitor)"
        moved[verb].append((own.model, own.suite + by))
    steady = moved.pop("")
    for verb, places in moved.items():
        if places:
            yield f"The score {verb} for {_by_model(places)}."
    if steady and any(moved.values()):
        yield f"The others that were followed show {NO_CLEAR_CHANGE}."
    elif steady:
        followed = listed(list(dict.fromkeys(model for model, _ in steady)))
        yield f"There is {NO_CLEAR_CHANGE} in the scores of {followed}."
    for model in card.models:
        if found := troubles([alert for alert in model.alerts if alert.is_open]):
            yield f"An alert on {model.name} is unresolved, for {found}."


def _left_out(card: Card) -> Iterator[str]:
    if card.left_out and _overall(card)[1]:
        why = [f"{suite} ({reason})" for suite, reason in card.left_out.items()]
        alike = ", for every model alike," if card.models[1:] else ""
        yield f"The overall result leaves out{alike} {listed(why)}."


def _cautions(card: Card) -> Iterator[str]:
    if some := [model.name for model in card.models if not model.is_complete]:
        yield f"For {listed(some)}, an audit failed or did not finish, so results may be missing."
    followed = {own.model for own in card.training}
    blind = (
        (model.name, own.suite)
        for model in card.models
        for own in model.coverage
        if own.state == "blind" or (own.state != "watching" and model.name in followed)
    )
    if where := _by_model(blind):
        yield f"At the latest audit, no alert could have caught a drop for {where}."


def _pressures(card: Card) -> Iterator[str]:
    clauses: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, (clause, denied, admitted) in _PRESSURES.items():
        for answer in ("yes", "not stated", "no"):
            some = [model.name for model in card.models if model.disclosed[key] == answer]
            if some and answer == "yes":
                yield admitted.format(listed(some))
            elif some:
                whom = "" if len(some) == len(card.models) else f", for {listed(some)}"
                clauses[answer, whom].append(denied if answer == "no" else clause)
    for (answer, whom), own in clauses.items():
        if answer == "no":
            yield f"The developer states that {listed(own, 'and that')}{whom}."
        else:
            yield f"It is not stated whether {listed(own, 'or whether')}{whom}."


def troubles(alerts: Sequence[Raised]) -> str:
    """Such as "a worsened score (sycophancy at step 300)". Each suite has its first."""
    found: dict[str, dict[str, int | None]] = defaultdict(dict)
    for alert in alerts:
        where = ", ".join(filter(None, (alert.reward, alert.suite)))
        found[_TROUBLES[alert.kind]].setdefault(where, alert.step)
    said = []
    for trouble, own in found.items():
        places = (w if step is None else f"{w} at step {step:,}".strip() for w, step in own.items())
        said.append(f"{trouble} ({'; '.join(places)})".removesuffix(" ()"))
    return listed(said)


def _by_model(places: Iterable[tuple[str, str]]) -> str:
    suites: dict[str, list[str]] = defaultdict(list)
    for model, suite in places:
        suites[model].append(suite)
    alike: dict[str, list[str]] = defaultdict(list)
    for model, own in suites.items():
        # The tables name them all.
        alike[listed(own) if len(own) <= _NAMED else counted(len(own), "suite")].append(model)
    return ", and for ".join(f"{listed(models)} on {where}" for where, models in alike.items())
