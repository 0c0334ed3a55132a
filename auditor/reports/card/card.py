"""The one model of a card. Every format is a view of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.analysis.disclosure import load_disclosure
from auditor.analysis.history import History, load_history
from auditor.core.errors import InputError
from auditor.core.records import SuiteKind
from auditor.core.series import Series
from auditor.measures.monitorability import GMEAN2
from auditor.monitors.registry import label
from auditor.reports.card import fine_print
from auditor.reports.card.entrants import Entrant, load_entrants, public_name
from auditor.reports.card.lineups import Lineup, lead_monitor, line_up, monitors_among
from auditor.reports.card.numbers import Aggregate, Score, aggregates_of, is_whole, scores_of
from auditor.reports.card.training import Course, Raised, Watch, courses_of, raised_by
from auditor.reports.fine_print import Topic
from auditor.reports.opening import listed
from auditor.store import Store, audits


@dataclass(frozen=True)
class Model:
    name: str
    run: str
    step: int
    last_step: int
    is_complete: bool
    """No audit of its step failed, was cancelled, or is unfinished."""
    disclosed: dict[str, str]
    """The answers to `auditor disclose`."""
    reused: list[str]
    """The suites that share items with the run's audits of other steps."""
    alerts: list[Raised]
    coverage: list[Watch]


@dataclass(frozen=True)
class Suite:
    name: str
    kind: SuiteKind
    behavior: str


@dataclass(frozen=True)
class Card:
    monitor: str | None
    """Whose g-mean² is in `scores`, `aggregates` and the figure."""
    monitor_scope: str | None
    models: list[Model]
    suites: list[Suite]
    scores: list[Score]
    aggregates: list[Aggregate]
    weights: dict[str, float]
    """Of each suite in every model's aggregate."""
    left_out: dict[str, str]
    """Why each other suite that has a g-mean² is not in it."""
    other_scores: list[Score]
    training: list[Course]
    method: list[Topic]
    limits: list[Topic]


def load_card(
    store: Store, places: Sequence[str], names: Sequence[str] = (), monitor: str | None = None
) -> Card:
    """Of each `RUN[@STEP]`. It has no model or task text, folder or address."""
    with store.transaction() as db:
        entrants = load_entrants(db, places, names)
        monitors = monitors_among(entrants)
        lead = lead_monitor(monitors, monitor)
        if not (lineups := line_up(entrants, lead)):
            raise InputError("These audits have no monitor's score to put in a card.")
        runs = dict.fromkeys(entrant.run for entrant in entrants)
        histories = {run: load_history(db, run, store.settings) for run in runs}
        models = [_model(db, own, histories[own.run], lineups) for own in entrants]
        # Two steps of one run have one course, which goes by the later's name.
        latest = {own.run: own for own in sorted(entrants, key=lambda own: own.step)}
        order = [lead, *monitors] if lead else []
        training = [c for r in runs for c in courses_of(db, latest[r], histories[r], order)]
    named, of_lead = [entrant.name for entrant in entrants], lead and (lead.name, lead.scope)
    leading = [
        own
        for own in lineups
        if own.series == Series(own.series.suite, GMEAN2.name, *of_lead or ())
    ]
    others = [own for own in lineups if not any(own is found for found in leading)]
    whole = [own for own in leading if is_whole(own, named)]
    weights = {own.series.suite: 1 / len(whole) for own in whole} if whole[1:] else {}
    scored = dict.fromkeys(own.series.suite for own in lineups if own.series.metric == GMEAN2.name)
    layouts = [entry.layout for own in lineups for entry in own.entries.values()]
    return Card(
        label(lead.name, lead.scope) if lead else None,
        lead.scope if lead else None,
        models,
        list(dict.fromkeys(Suite(own.name, own.kind, own.description) for own in layouts)),
        [score for own in leading for score in scores_of(own)],
        list(aggregates_of(whole, named)) if weights else [],
        weights,
        {suite: why for suite in scored if (why := _lacking(suite, leading, named))},
        [score for own in others for score in scores_of(own)],
        training,
        fine_print.method(leading, others),
        fine_print.limits(entrants, leading, others, training),
    )


def _model(db: Connection, entrant: Entrant, history: History, lineups: Sequence[Lineup]) -> Model:
    entries = [own.entries[entrant.name] for own in lineups if entrant.name in own.entries]
    used = {entry.source.audit.id: entry.source.audit for entry in entries}
    elsewhere = [audit for audit in audits.scored(db, entrant.run) if audit.step != entrant.step]
    disclosures = [
        load_disclosure(db, audit, elsewhere, ())
        for audit in used.values() or entrant.standing.audits
    ]
    reuses = (reuse for disclosure in disclosures for reuse in disclosure.reuse)
    return Model(
        *(entrant.name, public_name(entrant.run), entrant.step, entrant.last_step),
        not entrant.standing.problems,
        {statement.key: statement.answer for statement in disclosures[0].statements},
        list(dict.fromkeys(r.suite for r in reuses if r.earlier_audits or r.later_audits)),
        list(raised_by(entrant.step, history.alerts)),
        [Watch(own.suite, own.state, own.detectable) for own in history.coverage],
    )


def _lacking(suite: str, leading: Sequence[Lineup], models: Sequence[str]) -> str | None:
    own = [lineup for lineup in leading if lineup.series.suite == suite]
    entries = {name: entry for lineup in own for name, entry in lineup.entries.items()}
    if own[1:]:
        return "not comparable across these models"
    if missing := [name for name in models if name not in entries]:
        return f"not scored by this monitor for {listed(missing)}"
    blank = [name for name in models if entries[name].metric.state != "ok"]
    return f"not reportable for {listed(blank)}" if blank else None
