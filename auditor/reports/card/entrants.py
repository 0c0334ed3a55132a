"""The models of a card, each with every audit of its step."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sqlalchemy import Connection

from auditor.analysis.places import split
from auditor.analysis.result import Result, load_result
from auditor.analysis.standing import Standing, Steps
from auditor.backends.backend import check_name
from auditor.backends.registry import backend_of
from auditor.core.errors import InputError
from auditor.core.records import Metric
from auditor.store import audits, results
from auditor.store.audits import Audit

MOST = 14
"""As many as a figure can tell apart: each colour solid, and then dashed."""
_PATH = re.compile(r"[/~]|\.\.?/|[A-Za-z]:\\|\w+://|[^ ]*/[^ ]*/[^ ]*$")
"""A Hub id has one slash, and is a name."""


@dataclass(frozen=True)
class Audited:
    audit: Audit
    result: Result
    keyed: Sequence[tuple[Metric, str]]
    """Its headlines, each with the hash of what must match for it to be compared."""


@dataclass(frozen=True)
class Entrant:
    name: str
    run: str
    standing: Standing
    last_step: int
    """That its run is known to have reached."""
    audited: Sequence[Audited]

    @property
    def step(self) -> int:
        return self.standing.step


def load_entrants(db: Connection, places: Sequence[str], names: Sequence[str]) -> list[Entrant]:
    """`places` are `RUN[@STEP]`. A name that is empty is made from the run's."""
    if not 0 < len(places) <= MOST:
        raise InputError(f"A card takes 1 to {MOST} models, and was given {len(places)}.")
    if names and len(names) != len(places):
        counts = f"{len(names)} for {len(places)}"
        raise InputError(f"Give one name for each model, in the same order. There are {counts}.")
    found = [_entrant(db, place) for place in places]
    for (run, step), count in Counter((own.run, own.step) for own in found).items():
        if count > 1:
            raise InputError(f'Run "{run}" is given twice at step {step}. Give each model once.')
    runs = Counter(own.run for own in found)
    usual = [f"{own.name} at step {own.step}" if runs[own.run] > 1 else own.name for own in found]
    chosen = [name.strip() or own for name, own in zip(names or usual, usual, strict=True)]
    for name, count in Counter(chosen).items():
        if name not in usual:
            check_name("model", name)
        if count > 1:
            raise InputError(f'{count} models would be called "{name}". Give each its own name.')
    return [replace(own, name=name) for own, name in zip(found, chosen, strict=True)]


def public_name(run: str) -> str:
    return re.split(r"[/\\]", run.rstrip("/\\"))[-1] or "model" if _PATH.match(run) else run


def _entrant(db: Connection, place: str) -> Entrant:
    run, step = split(place)
    if audits.find_run(db, run) is None and audits.find_run(db, place) is not None:
        run, step = place, None
    steps = Steps(db, audits.run_named(db, run))
    scored = (own for own in map(steps.at, reversed(steps.known)) if own.audits)
    standing = next(scored, None) if step is None else steps.at(step)
    if standing is None:
        raise InputError(f'Run "{run}" has no finished audit. See `auditor status`.')
    if not standing.audits:
        known = ", ".join(map(str, sorted(own.step for own in islice(scored, 30)))) or "none"
        raise InputError(
            f'Run "{run}" has no scored audit of its current weights at step {step}. '
            f"The steps that have one: {known}."
        )
    if not all(backend_of(audit.planned).has_reasoning for audit in standing.audits):
        raise InputError(f'Run "{run}" is of an agent pair. A card is of reasoning: use a report.')
    audited = [
        Audited(
            audit,
            load_result(db, audit.id),
            [
                (metric, key)
                for metric, key in results.keyed_metrics(db, audit.id)
                if not metric.dims
            ],
        )
        for audit in standing.audits
    ]
    return Entrant(public_name(run), run, standing, steps.last or 0, audited)
