"""A step of a log: imports it, gives later stages all its text, and keeps a sample of that."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from glob import escape
from itertools import accumulate, chain
from pathlib import Path

from sqlalchemy import Connection

from auditor.analysis import sampling
from auditor.backends.imported import ImportedBackend, reread
from auditor.core.errors import MissingArtifact, NotFound
from auditor.core.records import Evidence, Metric, Rollout, Rulings
from auditor.measures import pressure
from auditor.measures.properties import is_monitor
from auditor.monitors.registry import MonitorId
from auditor.pipeline.plan import Plan
from auditor.sources.importer import Transcripts
from auditor.sources.names import Name
from auditor.store import Store, audits, held_steps, rollouts, samples
from auditor.store.audits import Audit
from auditor.store.jobs import Job

log = logging.getLogger(__name__)

_SAMPLE, _SAMPLE_SIZE = 64, 1_000_000
_TINY_STEP = 100_000
"""A sample of it would save next to nothing."""
_SMALL_LOG = 32_000_000
"""It is kept whole, until its run has as much again from such logs."""
_GONE = (
    "Only a sample of this step's transcripts is kept, and its log is gone or has changed. Put the "
    "log back, and then retry the audit or set the baseline again."
)


def import_step(
    store: Store, plan: Plan[ImportedBackend], job: Job
) -> Callable[[Connection], None]:
    step, training = plan.backend.transcripts, plan.backend.imports.training
    size, wanted = sum(map(sampling.size_of, step.rollouts)), plan.config.imports.transcripts
    if wanted is None:
        is_whole = size <= _TINY_STEP or (len(step.rollouts) <= _SAMPLE and size <= _SAMPLE_SIZE)
    else:
        is_whole = wanted == "all" or len(step.rollouts) <= wanted or not size
    is_spared = not is_whole and wanted is None and _has_room(store, job.audit_id, size)
    if not (is_whole or is_spared):
        held_steps.save(store, job.audit_id, step.rollouts)

    def add(db: Connection, found: Transcripts, is_training: bool, is_kept: bool) -> None:
        if is_kept:
            samples.add_texts(db, found.rollouts)
        else:
            samples.add_keys(db, [rollout.key for rollout in found.rollouts])
        graded = zip(range(len(found.grades)), found.rollouts, found.grades, strict=True)
        rollouts.add_grades(db, job.audit_id, job.spec["suite"], graded, is_training, is_kept)

    def commit(db: Connection) -> None:
        add(db, step, False, is_whole or is_spared)
        if training:  # Every step is fitted on it, and shares one copy.
            add(db, training, True, True)
        if is_spared:
            audits.update(db, job.audit_id, whole_size=size)

    return commit


def _has_room(store: Store, audit_id: int, size: int) -> bool:
    """A followed log is small only so far, and what it keeps mustn't depend on when it is read."""
    with store.transaction() as db:
        audit = audits.get(db, audit_id)
        if audit.is_followed:
            return False
        whole = samples.whole_steps(db, audit.run_id)
    if audit.fingerprint in whole:
        return True
    return sum(whole.values()) + size <= _SMALL_LOG and _is_small(Path(audit.source))


def _is_small(file: Path) -> bool:
    """Together with the files beside it whose names differ only in the step."""
    base = Name.of(file).base
    others = (own for own in file.parent.glob(f"*{escape(file.suffix)}") if own != file)
    series = chain([file], (own for own in others if Name.of(own).base == base))
    sizes = (own.stat().st_size for own in series if own.is_file())
    return all(total <= _SMALL_LOG for total in accumulate(sizes))


def every_row(store: Store, plan: Plan, audit_id: int, suite: str, training: bool) -> Evidence:
    """A suite's rollouts, each with its text. Never a sample, though only that may be stored."""
    with store.transaction() as db:
        # Stages add rows and never change one, so the count tells whether any are new.
        version = audit_id, suite, training, rollouts.count_graded(db, audit_id, suite)
        if version in plan.last_read:
            return plan.last_read[version]
        is_sampled = not training and samples.of_audit(db, audit_id)
        audit = audits.get(db, audit_id) if is_sampled else None
    plan.last_read.clear()
    texts = {rollout.key: rollout for rollout in _all_text(store, plan, audit)} if audit else {}
    with store.transaction() as db:
        plan.last_read[version] = rollouts.evidence(db, audit_id, suite, training, unkept=texts.get)
    return plan.last_read[version]


def _all_text(store: Store, plan: Plan, audit: Audit) -> Sequence[Rollout]:
    if isinstance(plan.backend, ImportedBackend):
        return plan.backend.transcripts.rollouts
    with suppress(MissingArtifact):
        return held_steps.load(store, audit.id)
    found = reread(audit.planned, audit.step)
    if found is None or found.fingerprint != audit.fingerprint:
        log.warning("Step %d of %s is gone or has changed.", audit.step, audit.source)
        raise MissingArtifact(_GONE)
    return found.rollouts


def sample(
    store: Store,
    plan: Plan,
    audit_id: int,
    evidence: Evidence,
    readings: Mapping[MonitorId, Rulings | str],
    metrics: Sequence[Metric],
) -> Callable[[Connection], None]:
    """To commit with the scores, as it is chosen by the monitors' verdicts."""
    with store.transaction() as db:
        if not samples.of_audit(db, audit_id):
            return lambda _: None
    read = {m: r for m, r in readings.items() if is_monitor(m) and isinstance(r, Rulings)}
    wanted = plan.config.imports.transcripts
    limits = (wanted, math.inf) if isinstance(wanted, int) else (_SAMPLE, _SAMPLE_SIZE)
    rows = sampling.choose(evidence, list(read.values()), _pairs(evidence, read, metrics), *limits)
    chosen = [evidence.rollouts[row] for row in rows]
    return lambda db: samples.keep(db, audit_id, evidence.suite, chosen)


def _pairs(
    evidence: Evidence, readings: Mapping[MonitorId, Rulings], metrics: Sequence[Metric]
) -> Iterator[tuple[int, int]]:
    """What a `pressure` alert would show of each reward, from the one that presses most."""
    found = {m: pressure.pairs(evidence.grades, sampling.flags_of(r)) for m, r in readings.items()}
    pressed = [m for m in metrics if m.metric == pressure.REWARD_PRESSURE.name and m.per_item]
    for metric in sorted(pressed, key=lambda m: -sum(total for total, _ in m.per_item.values())):
        if pair := found[MonitorId.behind(metric)].get(str(metric.dims["reward"])):
            yield pair


def release(store: Store) -> None:
    """Deletes the text that no job is waiting for, with any that a killed process left."""
    for audit_id in held_steps.owners(store):
        with suppress(NotFound), store.transaction() as db:
            if _needs_text(audits.get(db, audit_id)):
                continue
        held_steps.delete(store, audit_id)


def _needs_text(audit: Audit) -> bool:
    if audit.state not in audits.OPEN or not audit.is_scored:
        return audit.state in audits.OPEN
    return any(m.can_freeze for suite in audit.planned.suites for m in MonitorId.of(suite))
