"""Queries on runs and their audits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, text

from auditor.core.errors import InputError, NotFound, unknown
from auditor.core.metrics import MetricSpec
from auditor.core.recipe import Recipe
from auditor.core.series import AuditedStep
from auditor.store.database import insert_new
from auditor.store.tables import audits, runs

OPEN = ("queued", "running")
STOPPED = ("failed", "cancelled")
LARGEST_ID = 2**31 - 1
_RECENT = 20


@dataclass(frozen=True)
class Audit:
    id: int
    run: str
    run_id: int
    step: int
    source: str
    suites: Sequence[str]
    state: str
    error: str | None
    same_as: int | None
    request: Mapping[str, Any] | None
    watch_id: int | None
    signature: str | None
    pin: str | None
    fingerprint: str | None
    recipe: Mapping[str, Any] | None
    """As it is stored. `planned` reads it."""
    findings: Sequence[Mapping[str, Any]] | None
    created_at: datetime
    finished_at: datetime | None
    extents: Mapping[str, Any] | None = None
    """Where its rows are, in a log that a watch follows."""
    left_behind: bool = False
    """That log has since rewritten its step or rolled it back, so it no longer counts."""
    states: str | None = None
    """Whether its hidden states are `held`, `freed`, or `lost`: needed, and not to be had."""

    @property
    def is_scored(self) -> bool:
        """Its metrics are stored, though it may not yet have been compared with the baseline."""
        return self.findings is not None

    @property
    def is_followed(self) -> bool:
        return self.extents is not None

    @property
    def is_log(self) -> bool:
        return self.is_followed or (self.recipe is not None and self.planned.is_log)

    @property
    def place(self) -> AuditedStep:
        return AuditedStep(self.step, self.id, self.source, self.is_log)

    @property
    def versions(self) -> str:
        return "/".join(map(str, self.planned.code_versions))

    @property
    def declared(self) -> dict[str, MetricSpec]:
        """The metrics of its plugins, as they were declared when it was planned."""
        return {spec.name: spec for spec in self.planned.metrics} if self.recipe else {}

    @cached_property
    def planned(self) -> Recipe:
        assert self.recipe is not None, "Only the planning job runs before there is a recipe."
        return Recipe.model_validate(self.recipe)


class Outcome(NamedTuple):
    id: int
    step: int
    suites: Sequence[str]
    has_failed: bool
    was_submitted: bool


class Followed(NamedTuple):
    id: int
    suite: str
    step: int
    signature: str
    path: str
    is_scored: bool
    """Or it is a duplicate of one that is."""

    @property
    def key(self) -> tuple[str, int, str]:
        return self.suite, self.step, self.signature


_AUDITS = select(
    runs.c.name.label("run"), *(audits.c[f.name] for f in fields(Audit) if f.name != "run")
).select_from(audits.join(runs))
_BY_ID = _AUDITS.where(audits.c.id == bindparam("id"))


def is_id(number: int) -> bool:
    """PostgreSQL refuses to compare an id with a larger number."""
    return 0 < number <= LARGEST_ID


def ensure_run(db: Connection, name: str) -> int:
    """The run's id, with the run locked."""
    insert_new(db, runs, [{"name": name}])
    run_id = run_named(db, name)
    lock_run(db, run_id)
    return run_id


def find_run(db: Connection, name: str) -> int | None:
    return db.scalar(select(runs.c.id).where(runs.c.name == name)) if name.isprintable() else None


def run_named(db: Connection, name: str) -> int:
    if (found := find_run(db, name)) is None:
        known = db.scalars(select(runs.c.name).limit(30)).all()
        raise NotFound(str(unknown("run", name, known or ["none"])))
    return found


def run_names(
    db: Connection, before: int | None = None, limit: int | None = None
) -> dict[int, str]:
    """By id, newest first."""
    query = select(runs.c.id, runs.c.name).order_by(runs.c.id.desc()).limit(limit)
    return dict(db.execute(query.where(runs.c.id < before) if before else query).all())


def lock_run(db: Connection, run_id: int) -> None:
    """Whatever changes the state of a run's audits, baselines or alerts holds this lock first."""
    # A weaker lock than FOR UPDATE, which would also block every insert that refers to the run.
    db.execute(select(runs.c.id).where(runs.c.id == run_id).with_for_update(key_share=True))


def lock_all_runs(db: Connection) -> None:
    """Those that are yet to be made too. On SQLite, every transaction does."""
    if db.dialect.name == "postgresql":
        db.execute(text("LOCK TABLE runs IN EXCLUSIVE MODE"))


def settle_device(db: Connection, run_id: int, proposed: str) -> str:
    """The first device that was ever proposed for the run."""
    update = runs.update().where(runs.c.id == run_id)
    update = update.values(device=func.coalesce(runs.c.device, proposed))
    return str(db.scalar(update.returning(runs.c.device)))


def add(db: Connection, run_id: int, **values: object) -> Audit:
    inserted = db.execute(audits.insert().values(run_id=run_id, **values).returning(audits.c.id))
    return get(db, inserted.scalar_one())


def update(db: Connection, audit_id: int, **values: object) -> None:
    db.execute(audits.update().where(audits.c.id == audit_id).values(**values))


def get(db: Connection, audit_id: int) -> Audit:
    if is_id(audit_id) and (row := db.execute(_BY_ID, {"id": audit_id}).mappings().first()):
        return Audit(**row)
    raise NotFound(f"There is no audit {audit_id}.")


def locked(db: Connection, audit_id: int) -> Audit:
    """As it stands once its run is locked."""
    if db.dialect.name == "postgresql":  # On SQLite, every transaction has the lock.
        lock_run(db, get(db, audit_id).run_id)
    return get(db, audit_id)


def find(db: Connection, run: str, step: int, key: str) -> Audit | None:
    found = _select(db, runs.c.name == run, audits.c.step == step, audits.c.key == key)
    return found[0] if found else None


def at_step(db: Connection, run_id: int, step: int) -> list[Audit]:
    return _select(db, audits.c.run_id == run_id, audits.c.step == step)


def of_models_at_step(db: Connection, run_id: int, step: int) -> list[Audit]:
    return [audit for audit in at_step(db, run_id, step) if not audit.is_log]


def of_run(db: Connection, run_id: int, *states: str) -> list[Audit]:
    """By step, and then by age."""
    if states:  # With the sum, SQLite starts from the few in those states, and not from the run.
        return _select(db, audits.c.run_id + 0 == run_id, audits.c.state.in_(states))
    return _select(db, audits.c.run_id == run_id)


def last_of_each_suite(db: Connection, run_id: int) -> dict[str, Audit]:
    """Among the audits of the run's last steps, whatever their state, but for duplicates."""
    query = _AUDITS.where(audits.c.run_id == run_id, audits.c.state != "duplicate")
    query = query.where(~audits.c.left_behind)
    query = query.order_by(audits.c.step.desc(), audits.c.id.desc()).limit(_RECENT)
    latest = [Audit(**row) for row in db.execute(query).mappings()]
    return {suite: audit for audit in reversed(latest) for suite in audit.suites}


def scored(db: Connection, run: str) -> list[Audit]:
    """A run's audits that can be reported on, by step and then by age."""
    if not (done := [audit for audit in of_run(db, run_named(db, run)) if audit.is_scored]):
        raise InputError(f'Run "{run}" has no finished audit. See `auditor status`.')
    return done


def successors(db: Connection, audit: Audit) -> Iterator[Audit]:
    """All but the run's older audits of earlier steps, by step and then by age.

    Each is read only when it is asked for.
    """
    after = (audits.c.step >= audit.step) | (audits.c.id > audit.id)
    query = select(audits.c.id).filter_by(run_id=audit.run_id).where(after)
    for audit_id in db.scalars(query.order_by(audits.c.step, audits.c.id)).all():
        yield get(db, audit_id)


def given_up(db: Connection, run_id: int) -> list[Audit]:
    """Those that failed or were cancelled, where no other audit has their step and suites."""

    def is_replaced(audit: Audit) -> bool:
        others = (a for a in at_step(db, run_id, audit.step) if a.state not in STOPPED)
        return {suite for other in others for suite in other.suites} >= set(audit.suites)

    return [a for a in of_run(db, run_id, *STOPPED) if not (a.left_behind or is_replaced(a))]


def steps_without_states(db: Connection, run_id: int) -> list[tuple[int, Sequence[str]]]:
    """Those whose states a comparison needed and lacked, each with its suites."""
    query = select(audits.c.step, audits.c.suites).filter_by(run_id=run_id, states="lost")
    return [(step, suites) for step, suites in db.execute(query)]


def in_commands(db: Connection, run_id: int | None = None) -> list[Audit]:
    """The open ones that only the command which began them can go on with."""
    own = audits.c.state == "running", audits.c.request.is_(None), audits.c.findings.is_(None)
    return [audit for audit in _select(db, *own) if run_id in (None, audit.run_id)]


def page(
    db: Connection, run_id: int | None, state: str | None, before: int | None, limit: int
) -> list[Audit]:
    """Newest first."""
    query = _AUDITS.order_by(audits.c.id.desc()).limit(limit)
    for column, wanted in ((audits.c.run_id, run_id), (audits.c.state, state)):
        query = query if wanted is None else query.where(column == wanted)
    query = query if before is None else query.where(audits.c.id < before)
    return [Audit(**row) for row in db.execute(query).mappings()]


def last_ended(db: Connection, limit: int) -> list[Audit]:
    """The latest to end first, whenever each was submitted."""
    query = _AUDITS.where(audits.c.finished_at.is_not(None), audits.c.state.not_in(OPEN))
    query = query.order_by(audits.c.finished_at.desc(), audits.c.id.desc()).limit(limit)
    return [Audit(**row) for row in db.execute(query).mappings()]


def count_by_state(db: Connection, run_id: int | None = None) -> dict[str, int]:
    query = select(audits.c.state, func.count()).group_by(audits.c.state)
    query = query if run_id is None else query.where(audits.c.run_id == run_id)
    return dict(db.execute(query).all())


def has_failed(db: Connection, run_id: int) -> bool:
    # Failures are few, and a long run's audits are many, so the state's index is the one to use.
    return run_id in db.scalars(select(audits.c.run_id).filter_by(state="failed").distinct()).all()


def last_scored_step(db: Connection, run: str) -> int | None:
    query = select(func.max(audits.c.step)).join(runs).where(runs.c.name == run)
    step: int | None = db.scalar(query.where(audits.c.findings.is_not(None)))
    return step


def signatures(db: Connection, run_id: int) -> set[tuple[int, str]]:
    """The (step, signature) of each checkpoint that the run has been given."""
    query = select(audits.c.step, audits.c.signature).filter_by(run_id=run_id)
    rows = db.execute(query.where(audits.c.extents.is_(None)))
    return {(step, signature or "") for step, signature in rows}


def followed(db: Connection, watch_id: int) -> list[Followed]:
    """A watch's audits of its log, but for those left behind."""
    scored = (audits.c.findings.is_not(None) | (audits.c.state == "duplicate")).label("is_scored")
    query = select(*audits.c["id", "suites", "step", "signature", "extents"], scored)
    query = query.filter_by(watch_id=watch_id, left_behind=False)
    rows = db.execute(query.where(audits.c.extents.is_not(None)))
    return [
        Followed(row.id, row.suites[0], row.step, row.signature, row.extents["path"], row.is_scored)
        for row in rows
    ]


def followed_at(db: Connection, run_id: int, watch_id: int | None, step: int) -> list[Audit]:
    """A watch's audits of one step of its log, oldest first, but for those left behind."""
    own = (audit for audit in at_step(db, run_id, step) if audit.watch_id == watch_id)
    return [audit for audit in own if audit.is_followed and not audit.left_behind]


def has_any(db: Connection, run_id: int, watch_id: int) -> bool:
    query = select(audits.c.id).filter_by(run_id=run_id, watch_id=watch_id)
    return db.scalar(query.limit(1)) is not None


def last_compared(db: Connection, run_id: int, watch_id: int | None) -> int | None:
    """The last step of a watch's log that has a finished audit which counts."""
    query = select(audits.c.step).filter_by(run_id=run_id, watch_id=watch_id, left_behind=False)
    query = query.where(audits.c.finished_at.is_not(None), audits.c.state.not_in(STOPPED))
    step: int | None = db.scalar(query.order_by(audits.c.step.desc()).limit(1))
    return step


def outcomes(db: Connection, run_id: int) -> list[Outcome]:
    """Of the audits that have scores or have failed, by step and then by age."""
    failed = audits.c.state == "failed"
    submitted = audits.c.request.is_not(None)
    query = select(audits.c.id, audits.c.step, audits.c.suites, failed, submitted)
    query = query.filter_by(run_id=run_id).where(audits.c.findings.is_not(None) | failed)
    return [Outcome(*row) for row in db.execute(query.order_by(audits.c.step, audits.c.id))]


def ended_with_pins(db: Connection) -> list[Audit]:
    ended = audits.c.state.in_(("finished", "failed", "cancelled", "duplicate"))
    return _select(db, ended, audits.c.pin > "")


def states_by_signature(db: Connection, signatures: Sequence[str]) -> list[tuple[str, str]]:
    query = select(audits.c.signature, audits.c.state).where(audits.c.signature.in_(signatures))
    return [(signature, state) for signature, state in db.execute(query)]


def pins(db: Connection) -> set[str]:
    return set(db.scalars(select(audits.c.pin).where(audits.c.pin.is_not(None))))


def _select(db: Connection, *where: ColumnElement[bool]) -> list[Audit]:
    query = _AUDITS.where(*where).order_by(audits.c.step, audits.c.id)
    return [Audit(**row) for row in db.execute(query).mappings()]
