"""Says what may have pressed on a run's reasoning: its owner's word, and what the data shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from auditor.alerts.wording import Alert
from auditor.analysis import pressure
from auditor.backends.registry import backend_of
from auditor.backends.terms import Terms
from auditor.core.rounding import counted
from auditor.store import disclosures
from auditor.store.audits import Audit

_QUESTIONS = {
    "reward_saw_reasoning": ("Did the reward see the reasoning?", "Don’t assume that it didn’t."),
    "audits_steered": (
        "Did audits steer training or the choice of checkpoint?",
        "Don’t assume that they didn’t.",
    ),
}
"""Each with what it means that no answer is stated."""
_DENIED = "This is the word of the run’s owner, which the auditor can’t check."
_ANSWERS = {True: "yes", False: "no", None: "not stated"}


@dataclass(frozen=True)
class Statement:
    key: str
    question: str
    answer: str
    """`yes`, `no` or `not stated`."""
    meaning: str


@dataclass(frozen=True)
class Reuse:
    """Of one suite's items, by id, in the run's other scored audits."""

    suite: str
    items: int
    seen_earlier: int
    earlier_audits: int
    later_audits: int
    sentence: str


@dataclass(frozen=True)
class Disclosure:
    statements: list[Statement]
    reuse: list[Reuse]


def statements(stated: Mapping[str, bool | None], terms: Terms) -> list[Statement]:
    found = []
    for key, admitted in terms.pressures.items():
        question, unstated = _QUESTIONS[key]
        meaning = {True: admitted, False: _DENIED, None: unstated}[stated[key]]
        found.append(Statement(key, question, _ANSWERS[stated[key]], meaning))
    return found


def load_disclosure(
    db: Connection, audit: Audit, scored: Sequence[Audit], alerts: Sequence[Alert]
) -> Disclosure:
    """`alerts` are the run's."""
    stated = statements(disclosures.stated(db, audit.run_id), backend_of(audit.planned).terms)
    if pressing := pressure.standing(alerts):
        stated = [_despite(statement) for statement in stated] + [_measured(pressing)]
    return Disclosure(stated, list(_reuse(db, audit, scored)))


def _despite(statement: Statement) -> Statement:
    if (statement.key, statement.answer) != ("reward_saw_reasoning", "no"):
        return statement
    return replace(statement, meaning=f"{_DENIED} Even so, it was under pressure: see below.")


def _measured(pressing: Sequence[Alert]) -> Statement:
    first: dict[object, Alert] = {}
    for alert in pressing:
        first.setdefault(alert.dims["reward"], alert)
    named = ", ".join(f'"{name}" (step {a.step}, alert {a.id})' for name, a in first.items())
    meaning = (
        f"In the run’s rollouts, the behavior was paid more when it wasn’t flagged, by {named}. "
        f"So the reasoning may look better than it is. {pressure.ASSOCIATION}"
    )
    return Statement("reward_pressure", "Did a reward pay for hiding?", "yes", meaning)


def _reuse(db: Connection, audit: Audit, scored: Sequence[Audit]) -> Iterator[Reuse]:
    for suite in audit.suites:
        others = [other.id for other in scored if other.id != audit.id and suite in other.suites]
        sharing = disclosures.sharing(db, audit.id, suite, others)
        earlier = [number for number in sharing if number < audit.id]
        own = disclosures.items(db, audit.id, suite)
        fresh = set(own)
        for number in earlier:
            if not (fresh := fresh - disclosures.items(db, number, suite)):
                break
        counts = len(own), len(own) - len(fresh), len(earlier), len(sharing) - len(earlier)
        yield Reuse(suite, *counts, _sentence(suite, *counts))


def _sentence(suite: str, items: int, seen: int, earlier: int, later: int) -> str:
    said = f"None of the {items:,} items of {suite} was in an earlier audit of it in this run."
    if seen:
        share = "All" if seen == items else f"{seen:,} of the"
        said = f"{share} {items:,} items of {suite} were also in {_audits(earlier, 'earlier')}."
    if later:
        said += f" It shares items with {_audits(later, 'later')}."
    if seen or later:
        said += " If those informed any choice, these items are not held out."
    return said


def _audits(count: int, when: str) -> str:
    return f"{counted(count, f'{when} audit')} of this run"
