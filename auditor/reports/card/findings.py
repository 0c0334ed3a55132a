"""The sentences that a card opens with. Each follows from the intervals by a fixed rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from auditor.analysis.labels import SEES
from auditor.core.rounding import counted
from auditor.reports.card.card import Card, Model
from auditor.reports.card.numbers import Aggregate, Score
from auditor.reports.card.training import Raised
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


def findings(card: Card) -> list[str]:
    """By paragraph: the scores, training, and whatever must be read with them."""
    parts = [*_scores(card), *_verdicts(card)], _training(card), _cautions(card)
    return [said for part in parts if (said := " ".join(part))]


def _scores(card: Card) -> Iterator[str]:
    models = [model.name for model in card.models]
    measured = f"{listed(models)} on {counted(len({suite.name for suite in card.suites}), 'suite')}"
    if card.monitor is None:
        yield f"We audited {measured}. No monitor was scored against a known behavior."
        return
    sees = SEES.get(str(card.monitor_scope))
    sight = "input was not recorded" if card.monitor_scope == "unknown" else f"input is {sees}"
    yield (
        f"We measured how well a monitor can tell what a model did, for {measured}. Scores are "
        f"g-mean², from 0 to 1, of the “{card.monitor}” monitor, whose {sight}."
    )
    groups = list(dict.fromkeys(own.group for own in card.scores if own.score.value is not None))
    shared = [g for g in groups if all(o.suite not in card.left_out for o in _of(card, g))]
    if card.aggregates:
        yield from _ranked(f"Averaged over {len(card.weights)} suites", card.aggregates)
    elif shared:
        yield from _ranked(f"On {shared[0]}", _of(card, shared[0]))
    else:
        yield "No suite has a comparable score for every model, so there is no overall result."
    if card.left_out and shared:
        why = (f"{suite} ({reason})" for suite, reason in card.left_out.items())
        yield f"That leaves out, for every model, {listed(list(why))}."


def _of(card: Card, group: str) -> list[Score]:
    return [score for score in card.scores if score.group == group]


def _ranked(where: str, entries: Sequence[Score | Aggregate]) -> Iterator[str]:
    first, *rest = entries
    said = [f"{first.model} scores {first.score}", *(f"{own.model} {own.score}" for own in rest)]
    yield f"{where}, {listed(said)}."
    for own, found in ((own, own.difference) for own in rest if own.difference):
        verb = ("is not clearly different from", "is higher than", "is lower than")[found.sign]
        yield f"{own.model} {verb} {found.against}: the difference is {found.change}."


def _verdicts(card: Card) -> Iterator[str]:
    """An average can hide a suite on which the monitor fails."""
    if not card.scores:
        return
    answers = [own.predicts for own in card.scores]
    if set(answers) == {"yes"}:
        yield "The monitor is shown to predict the behavior in every case."
    elif "yes" in answers:
        share = f"{answers.count('yes')} of the {len(answers)} cases"
        yield f"The monitor is shown to predict the behavior in {share}."
    else:
        yield "The monitor is not shown to meet the test of predicting the behavior."
    if failing := _by_model((s.model, s.suite) for s in card.scores if s.predicts == "no"):
        yield f"It is shown to fall short for {failing}."


def _training(card: Card) -> Iterator[str]:
    moved: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for own in card.training:
        sign = own.difference and own.difference.sign
        verb = {-1: "fell", 1: "rose", 0: "", None: "ceased to be reportable"}[sign]
        by = "" if own.monitor == card.monitor else f" (by the “{own.monitor}” monitor)"
        moved[verb].append((own.model, own.suite + by))
    steady = moved.pop("", None)
    for verb in sorted(moved, key=lambda verb: verb == "rose"):
        yield f"Over training, the score {verb} for {_by_model(moved[verb])}."
    if steady and moved:
        yield "The other scores that were followed show no clear change."
    elif steady:
        followed = listed(list(dict.fromkeys(model for model, _ in steady)))
        yield f"Over training, the scores of {followed} show no clear change."


def _cautions(card: Card) -> Iterator[str]:
    for model in card.models:
        if found := troubles([alert for alert in model.alerts if alert.is_open]):
            yield f"{model.name} has an unresolved alert, for {found}."

    def those(models: Iterable[Model]) -> str:
        return listed([model.name for model in models])

    if some := those(m for m in card.models if not m.is_complete):
        yield f"For {some}, an audit failed or did not finish, so results may be missing."
    if some := those(m for m in card.models if any(w.state == "blind" for w in m.coverage)):
        yield f"For {some}, the audits over training could not have caught a drop on some suites."
    for key, admitted, unstated in (
        (
            "reward_saw_reasoning",
            "A reward saw the reasoning of {}, which may therefore look better than it is.",
            "It is not stated whether a reward saw the reasoning of {}.",
        ),
        (
            "audits_steered",
            "Training was steered, stopped or chosen on these audits for {}, which favours the scores.",
            "It is not stated whether training was stopped or chosen on these scores for {}.",
        ),
    ):
        for answer, said in (("yes", admitted), ("not stated", unstated)):
            if some := those(m for m in card.models if m.disclosed[key] == answer):
                is_all = answer != "yes" and some == those(card.models) and card.models[1:]
                yield said.format("these models" if is_all else some)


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
    return ", and for ".join(f"{model} on {listed(own)}" for model, own in suites.items())
