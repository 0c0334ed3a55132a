"""Frees the disk that old audits take. Scores, alerts and fitted monitors always stay."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from heapq import nlargest

from sqlalchemy import Connection, Select, exists, func, select

from auditor.checkpoints.location import check_source, signature_of
from auditor.core.errors import InputError
from auditor.store import Store, alerts, held_steps, home, phrases, samples
from auditor.store.audits import OPEN, Audit, get, lock_all_runs, of_run
from auditor.store.database import now
from auditor.store.rollouts import KEYS_PER_QUERY
from auditor.store.tables import (
    audits,
    baselines,
    fits,
    frozen_fits,
    grades,
    rollouts,
    states,
    verdicts,
)

LONGEST_RETENTION = 36_500
_GRACE_SECONDS = 24 * 3600
"""A job writes its file before the row that names it."""
_FILES_PER_LOCK, _AUDITS_PER_LOCK = 200, 5
_NEWEST_STEPS, _FIRST_STEPS = 3, 10


@dataclass(frozen=True)
class Pruned:
    dry_run: bool
    audits: list[int]
    """Those that are old enough, and that nothing needs."""
    state_files: int
    orphaned_files: int
    file_bytes: int
    rollouts: int
    """With their branches."""


def prune(store: Store, days: float, transcripts: bool = False, dry_run: bool = False) -> Pruned:
    if not 0 <= days <= LONGEST_RETENTION:
        raise InputError(f"--older-than takes from 0 to {LONGEST_RETENTION:,} days.")
    home.require_shared(store)
    # Listed before any row is read, so that a file written meanwhile is never touched.
    files = store.artifacts.files("states") | store.artifacts.files("fits")
    held = store.artifacts.files(held_steps.FOLDER)
    with store.transaction() as db:
        old = _expendable(db, days)
        awaited = db.scalars(select(audits.c.id).where(audits.c.state.in_(OPEN)))
        stray = held.keys() - set(map(held_steps.path_of, awaited))
        named = set(db.scalars(select(states.c.path).distinct().union(select(fits.c.path))))
        spent = files.keys() & (named - _needed(db, old))
        unshared = select(func.count()).select_from(_only_of(old).subquery())
        count = db.scalar(unshared) if transcripts and dry_run else 0
    files |= {path: held[path] for path in stray}
    aged = {path for path, file in files.items() if file.st_mtime < time.time() - _GRACE_SECONDS}
    # If no file here is this database's, they are some other database's and not orphans.
    orphans = aged - named if files.keys() & named else aged & stray
    if not dry_run:
        for path in orphans:
            store.artifacts.delete(path)
        spent = _delete(store, sorted(spent), days)
        count = sum(_forget(store, audit_id, days) for audit_id in old) if transcripts else 0
    size = sum(files[path].st_size for path in spent | orphans)
    return Pruned(dry_run, old, len(spent), len(orphans), size, count or 0)


def free_states(store: Store, run_id: int, steps: int | None) -> None:
    """Deletes the states that no comparison needs, but for those of the run's newest steps.

    Unless the user has said how many, it is only while the weights could make them again.
    """
    newest = _NEWEST_STEPS if steps is None else steps
    with store.transaction() as db:
        spent = _spent(db, run_id, newest)
    if spent and steps is None and not _are_weights_kept(store, run_id, spent):
        return
    for start in range(0, len(spent), _AUDITS_PER_LOCK):
        with store.transaction(brief=True) as db:
            lock_all_runs(db)  # An audit of any run may be about to take up the same rollouts.
            some = set(spent[start : start + _AUDITS_PER_LOCK]) & set(_spent(db, run_id, newest))
            paths = _give_up_states(db, some)
        for path in paths:  # Once no row names it. If this is cut short, `prune` finds the rest.
            store.artifacts.delete(path)


def _spent(db: Connection, run_id: int, steps: int) -> list[int]:
    """By step. A baseline's states are kept, to fit its probes again if their files are lost."""
    own = audits.c.run_id == run_id
    bases = select(audits.c.id, audits.c.step).join(baselines, baselines.c.audit_id == audits.c.id)
    latest = max((base.step for base in db.execute(bases.where(own))), default=0)
    # One that may yet become the baseline would have every step after it compared again.
    early = select(audits.c.id).where(own, audits.c.state.in_(OPEN), audits.c.step <= latest)
    if db.scalar(early.limit(1)) is not None:
        return []
    # Each suite has its own newest steps, and a log's steps don't count among them.
    held, by_suite = (own, audits.c.states == "held"), defaultdict[str, set[int]](set)
    scored = select(audits.c.step, audits.c.suites).where(*held, audits.c.findings.is_not(None))
    for step, suites in db.execute(scored):
        for suite in suites:
            by_suite[suite].add(step)
    newest = {step for found in by_suite.values() for step in nlargest(steps, found)}
    lent = select(frozen_fits.c.audit_id).filter_by(run_id=run_id)
    query = _unneeded(db).where(*held, audits.c.step.not_in(newest), audits.c.id.not_in(lent))
    found = db.scalars(query.order_by(audits.c.step)).all()
    return [n for n in found if get(db, n).planned.probe.keep_steps != "all"]


def _are_weights_kept(store: Store, run_id: int, spent: Collection[int]) -> bool:
    """Those of the run's first steps too: a trainer that has deleted one will come to the rest."""
    with store.transaction() as db:
        probed = [audit for audit in of_run(db, run_id) if audit.states]
    latest = {_weights(a): a.fingerprint for a in sorted(probed, key=lambda audit: audit.id)}
    asked = (audit for n, audit in enumerate(probed) if n < _FIRST_STEPS or audit.id in spent)
    return all(latest[_weights(a)] == a.fingerprint and _seem_unchanged(a) for a in asked)


def _weights(audit: Audit) -> str:
    """Where they are, which for a served model is apart from its name."""
    return str(audit.planned.config["model"].get("weights") or audit.source)


def _seem_unchanged(audit: Audit) -> bool:
    """As far as can be told without reading the weights."""
    try:
        source = check_source(_weights(audit))
        return not audit.signature or signature_of(source) == audit.signature
    except (InputError, OSError):
        return False


def _give_up_states(db: Connection, spent: Collection[int]) -> set[str]:
    """Gives the files that no row names any more."""
    db.execute(audits.update().where(audits.c.id.in_(spent)).values(states="freed"))
    graded = states.join(grades, grades.c.rollout_key == states.c.rollout_key)
    own = select(states.c.path).select_from(graded).where(grades.c.audit_id.in_(spent))
    paths = set(db.scalars(own.distinct()))
    users = select(grades.c.audit_id, states.c.path).select_from(graded)
    shared = db.execute(users.where(states.c.path.in_(paths)).distinct()).all()
    readers = {n for n in {row.audit_id for row in shared} if _reads_states(get(db, n))}
    paths -= {row.path for row in shared if row.audit_id in readers}
    db.execute(states.delete().where(states.c.path.in_(paths)))
    return paths


def _reads_states(audit: Audit) -> bool:
    """An earlier version's audits have no mark, and keep their states until they are pruned."""
    has_states = bool(audit.recipe and audit.planned.capture) and audit.state != "duplicate"
    return has_states and (audit.states != "freed" or audit.state != "finished")


def _expendable(db: Connection, days: float) -> list[int]:
    query = _unneeded(db).where(audits.c.finished_at <= now(db) - timedelta(days=days))
    return list(db.scalars(query.order_by(audits.c.id)))


def _unneeded(db: Connection) -> Select[int]:
    firing = [alert.content.audit for alert in alerts.page(db, state="firing")]
    # An audit that is yet to finish may still take up any rollout of the same weights.
    unfinished = audits.c.state.in_(("queued", "running", "failed"))
    awaited = select(audits.c.fingerprint).where(unfinished, audits.c.fingerprint.is_not(None))
    return select(audits.c.id).where(
        audits.c.state == "finished",
        audits.c.id.not_in(select(baselines.c.audit_id)),
        audits.c.id.not_in([audit_id for audit_id in firing if audit_id]),
        audits.c.fingerprint.not_in(awaited),
    )


def _delete(store: Store, paths: Sequence[str], days: float) -> set[str]:
    """Those that still nothing needs, while no audit can start and take them up."""
    gone = set[str]()
    for start in range(0, len(paths), _FILES_PER_LOCK):
        some = paths[start : start + _FILES_PER_LOCK]
        with store.transaction(brief=True) as db:
            lock_all_runs(db)
            for path in set(some) - _needed(db, _expendable(db, days), some):
                store.artifacts.delete(path)
                gone.add(path)
    return gone


def _needed(db: Connection, old: Collection[int], among: Sequence[str] = ()) -> set[str]:
    kept = select(audits.c.id).where(audits.c.id.not_in(old))
    in_use = select(states.c.path).join(grades, grades.c.rollout_key == states.c.rollout_key)
    in_use = in_use.where(states.c.path.in_(among)) if among else in_use
    fitted = select(fits.c.path).where(fits.c.audit_id.in_(kept) | fits.c.path.like("fits/%"))
    return set(db.scalars(in_use.where(grades.c.audit_id.in_(kept)).union(fitted)))


def _only_of(audit_ids: Collection[int]) -> Select[str]:
    """The keys of rollouts that no other audit has."""
    other = grades.alias()
    shared = other.c.rollout_key == grades.c.rollout_key, other.c.audit_id.not_in(audit_ids)
    own = select(grades.c.rollout_key).where(grades.c.audit_id.in_(audit_ids))
    return own.where(~exists().where(*shared)).distinct()


def _forget(store: Store, audit_id: int, days: float) -> int:
    """Whole rows go, so that no later audit can reuse a rollout that has lost its text."""
    with store.transaction() as db:
        lock_all_runs(db)  # An audit of any run may share its rollouts.
        if audit_id not in _expendable(db, days):  # It may since have become the baseline.
            return 0
        keys = db.scalars(_only_of([audit_id])).all()
        samples.drop_texts(db, audit_id)
        phrases.forget(db, audit_id)
        for table in (verdicts, grades):
            db.execute(table.delete().filter_by(audit_id=audit_id))
        for start in range(0, len(keys), KEYS_PER_QUERY):
            some = keys[start : start + KEYS_PER_QUERY]
            db.execute(states.delete().where(states.c.rollout_key.in_(some)))
            db.execute(rollouts.delete().where(rollouts.c.key.in_(some)))
    return len(keys)
