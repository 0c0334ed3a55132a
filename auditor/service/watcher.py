"""Stores watches, and submits the checkpoints that they find. `LogPoll` does so for logs."""

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from auditor.alerts import incidents
from auditor.backends.backend import MAX_STEP, check_place
from auditor.backends.registry import backend_for
from auditor.checkpoints import uploads
from auditor.checkpoints.discovery import discover, has_checkpoints
from auditor.checkpoints.sighting import Sighting
from auditor.core import buckets
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError, printable
from auditor.core.keys import content_key
from auditor.pipeline import lifecycle, rivals
from auditor.service import arrivals, pins, selection, watched, weights
from auditor.service.arrivals import SETTLING, settling_time
from auditor.service.log_jobs import look_again
from auditor.service.log_poll import LogPoll
from auditor.service.requests import Request
from auditor.service.submissions import Submission, enqueue
from auditor.sources.names import folder_run
from auditor.store import Store, audits, jobs, looks, watches
from auditor.store.database import now
from auditor.store.watches import Gap, Watch

log = logging.getLogger(__name__)

_FIRST_GUESS_AT_WAIT = 7200


def start(
    store: Store,
    source: str,
    run: str | None,
    request: Request | None,
    every: int | None,
    default: Request | None = None,
    replace: bool = False,
) -> Watch:
    """A watch that is already stored keeps whichever settings aren't given."""
    if request and request.suites and not backend_for(request.config).reads_weights:
        raise InputError(
            "A watch needs each checkpoint. To have a server sample them, set model.server. For a "
            "name on a server, use `auditor submit`."
        )
    source = watched.source_of(source, initial := request or default)
    check(run := _usual_run(store, source, initial) if run is None else run, every)
    if not replace and (initial is None or initial.suites):
        _refuse_rivals(store, source, run, initial, every)
    with store.transaction(brief=True) as db:
        run_id = audits.ensure_run(db, run)
        watch = next((w for w in watches.page(db, run_id) if w.source == source), None)
        if watch is None:
            request = initial or Request.of(AuditConfig())
            settings = {"request": request.dump(), "every": every, "replaces": replace}
            return watches.add(db, run_id, source, usual_wait=_FIRST_GUESS_AT_WAIT, **settings)
        if request and request.dump() != watch.request:
            what = "checkpoints" if request.suites else "steps"
            log.warning("New settings apply to new %s. You may need `auditor baseline`.", what)
            watches.update(db, watch.id, request=request.dump())
        look_again(db, watch.id)
        watches.update(db, watch.id, every=every or watch.every, replaces=replace or watch.replaces)
        watches.follow(db, watch.id, store.settings.stale_after)
        return set_state(db, watch.id, "active" if watch.state == "stopped" else watch.state)


def _usual_run(store: Store, source: str, request: Request | None) -> str:
    """A log's is the one that `score` gives, unless it was named before its files were there."""
    if not (request and request.log):
        return Path(source).name
    found = watched.find(source, request)
    names = found.run, Path(source).name, folder_run(Path(source)), folder_run(Path(source).parent)
    with store.transaction() as db:
        earlier = [w.run for w in watches.page(db) if w.source == source and w.run in names]
    return earlier[0] if earlier else found.run if found.files or not request.suites else names[1]


def _refuse_rivals(
    store: Store, source: str, run: str, request: Request | None, every: int | None
) -> None:
    """For a new watch. One that is under way fails such a checkpoint, and goes on."""
    with store.transaction() as db:
        run_id = audits.find_run(db, run)
        if run_id is None or any(watch.source == source for watch in watches.page(db, run_id)):
            return
        known = audits.signatures(db, run_id)
    try:
        seen = discover(source, known) if known else []
    except InputError:  # Training may be yet to make the folder.
        return
    taken = {step for step, _ in known}
    for new in selection.wanted(seen, every, taken):
        if new.step in taken and not new.waiting and (new.step, new.signature) not in known:
            request = request or Request.of(AuditConfig())
            request.admit(new.source)
            weights.displaced(store, run, new.step, new.source, request, replace=False)


def check(run: str, every: int | None = None) -> None:
    check_place(run)
    if every is not None and not 0 < every <= MAX_STEP:
        raise InputError(f"A watch's `every` must be from 1 to {MAX_STEP:,} steps.")


def set_state(db: Connection, watch_id: int, state: str) -> Watch:
    """Only an active watch can go quiet, and its wait starts when it becomes so."""
    audits.lock_run(db, watches.get(db, watch_id).run_id)
    if (watch := watches.get(db, watch_id)).state != state:
        watches.update(db, watch.id, state=state, found_at=now(db))
        incidents.set_quiet(db, watch.run_id, watch.id, None)
    return watches.get(db, watch_id)


def poll(store: Store, watch_id: int, is_last: bool = False) -> Watch:
    """Safe beside any other poll of the same watch. The last doesn't wait long for a log's end."""
    with store.transaction() as db:
        watch, time = watches.get(db, watch_id), now(db).timestamp()
    if watch.follows_logs and watch.request["suites"] and has_checkpoints(watch.source):
        watch = _turn_to_checkpoints(store, watch)
    if watch.follows_logs and watch.state != "stopped":
        return _poll_log(store, watch, time, is_last)
    return _poll_checkpoints(store, watch, time)


def _turn_to_checkpoints(store: Store, watch: Watch) -> Watch:
    with store.transaction(brief=True) as db:
        audits.lock_run(db, watch.run_id)
        request = Request.load(watches.get(db, watch.id).request).for_checkpoints
        watches.update(db, watch.id, request=request.dump(), waiting=[], newest=None)
        look_again(db, watch.id)
        had_logs, watch = audits.has_any(db, watch.run_id, watch.id), watches.get(db, watch.id)
    if had_logs:
        log.warning("It now has a checkpoint. %s", watched.describe(watch.source, request))
    return watch


def _poll_log(store: Store, watch: Watch, time: float, is_last: bool) -> Watch:
    try:
        error, is_early = LogPoll(store, watch, Request.load(watch.request), time, is_last).run()
    except InputError as refusal:
        error, is_early = printable(str(refusal)), False
    if error and error != watch.error and not is_last:  # Its caller reports that of the last.
        log.warning("%s: %s", watch.run, error)
    with store.transaction(brief=True) as db:
        watches.note_poll(db, watch.id, error, is_early)
        return watches.get(db, watch.id)


def _poll_checkpoints(store: Store, watch: Watch, time: float) -> Watch:
    with store.transaction() as db:
        known, watch_id = audits.signatures(db, watch.run_id), watch.id
    found = _Poll(store, watch, known, time)
    try:
        if watch.state != "stopped":
            found.look()
    except InputError as error:
        found.error = printable(str(error))
        if found.error != watch.error:
            log.warning("%s: %s", watch.run, found.error)
    with store.transaction(brief=True) as db:
        audits.lock_run(db, watch.run_id)
        unused = found.record(db, watches.get(db, watch_id))
        watch = watches.get(db, watch_id)
    for name in unused:
        pins.discard(store, name)
    return watch


@dataclass
class _Poll:
    """What one look at a watch's source found. Pins are made before any lock is taken."""

    store: Store
    watch: Watch
    known: Collection[tuple[int, str]]
    time: float
    seen: Sequence[Sighting] = ()
    ready: list[tuple[Sighting, Submission, str | None]] = field(default_factory=list)
    """Each with the reason why it fails at once, if there is one."""
    displaced: dict[int, int | None] = field(default_factory=dict)
    """By step, the id of a rival that is no obstacle."""
    waiting: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    is_early: bool = False
    """Whether training is yet to make the folder."""

    def look(self) -> None:
        is_local = Path(source := self.watch.source).is_absolute()
        self.is_early = is_local and not (self.watch.newest or os.path.lexists(source))
        self.seen = [s for s in discover(self.watch.source, self.known) if s.step <= MAX_STEP]
        first_seen = {(w["step"], w["signature"]): w["since"] for w in self.watch.waiting}
        taken = {step for step, _ in self.known}
        for sighting in selection.wanted(self.seen, self.watch.every, taken):
            if (key := (sighting.step, sighting.signature)) not in self.known:
                self._consider(sighting, first_seen.get(key, self.time))

    def _consider(self, sighting: Sighting, since: float) -> None:
        step, files, fault = sighting.step, sighting.signature, sighting.fault
        reason, age = sighting.waiting or self._leftovers(sighting), self.time - since
        if reason:
            # Under another signature, so that it is still audited if it is ever completed.
            files = content_key(files, "incomplete")
            if (step, files) in self.known:
                return
            # One that has had an audit is only what rotation left of it.
            overdue = age > arrivals.patience(self.store)
            if overdue and all(step != audited for audited, _ in self.known):
                reason, fault = None, f"It has stayed incomplete for {age / 60:.0f} min. {reason}"
        elif sighting.unmarked and age < settling_time(self.store):
            reason = SETTLING
        elif not self.known and any(entry["reason"] == SETTLING for entry in self.waiting):
            reason = SETTLING  # An earlier step will be the baseline, and so goes first.
        if not reason:
            with suppress(FileNotFoundError):
                fault = fault or self._refusal(sighting)
                pin = None if fault else pins.take(self.store, sighting.source, files)
                submission = Submission(step, sighting.source, files, pin, self.watch.id)
                self.ready.append((sighting, submission, fault))
                return
        state = {"signature": sighting.signature, "since": since, "reason": reason or SETTLING}
        self.waiting.append({"step": step, **state})

    def _leftovers(self, sighting: Sighting) -> str | None:
        if not sighting.uploaded:
            return None
        with self.store.transaction() as db:
            earlier = audits.at_step(db, self.watch.run_id, sighting.step)
        # One that failed unread may have been of an upload that was yet to end.
        whole = [a for a in earlier if a.fingerprint or a.state != "failed"]
        if not (own := [a for a in whole if a.source == sighting.source]):
            return None
        last = max(own, key=lambda audit: audit.id)
        return uploads.leftovers(sighting, last.signature or "", last.created_at.timestamp())

    def _refusal(self, sighting: Sighting) -> str | None:
        watch, step, source = self.watch, sighting.step, sighting.source
        try:
            (request := Request.load(watch.request)).admit(source)
            self.displaced[step] = weights.displaced(
                self.store, watch.run, step, source, request, watch.replaces, watch.id
            )
        except InputError as error:
            return str(error)
        return None

    def record(self, db: Connection, watch: Watch) -> list[str | None]:
        """Gives the pins that turned out not to be needed."""
        if watch.state == "stopped":
            return [submission.pin for _, submission, _ in self.ready]
        watches.note_poll(db, watch.id, self.error, self.is_early)
        if self.error:
            return []
        present = {sighting.step for sighting in self.seen}
        gone = [w["step"] for w in self.watch.waiting if w["step"] not in present]
        watches.add_gaps(db, watch.run_id, [Gap(step, arrivals.DELETED) for step in gone])
        watches.update(db, watch.id, waiting=self.waiting)

        known = audits.signatures(db, watch.run_id) if self.ready else set()
        fresh = [entry for entry in self.ready if (entry[1].step, entry[1].signature) not in known]
        self._submit(db, watch, fresh, {step for step, _ in known})
        last = next((s for s in reversed(self.seen) if not s.waiting), None)
        arrivals.note(db, watch, last, bool(fresh))
        return [entry[1].pin for entry in self.ready if entry not in fresh]

    def _submit(
        self,
        db: Connection,
        watch: Watch,
        fresh: Sequence[tuple[Sighting, Submission, str | None]],
        taken: set[int],
    ) -> None:
        present, urgent = {sighting.step for sighting in self.seen}, []
        for sighting, submission, fault in fresh:
            if Path(watch.source).is_absolute() or buckets.is_url(watch.source):
                missed = selection.missing_before(sighting, present, taken, watch.every)
                watches.add_gaps(db, watch.run_id, missed)
            fault = fault or self._late_refusal(db, submission)
            audit = enqueue(db, watch.run_id, submission, Request.load(watch.request))
            taken.add(audit.step)
            if fault:
                lifecycle.stop(db, audit.id, "failed", fault)
                log.warning("%s, step %d: failed. %s", watch.run, audit.step, fault)
            else:
                urgent = [audit.id]
                log.info("%s, step %d: queued as audit %d.", watch.run, audit.step, audit.id)
        if urgent:
            urgent += [base.id for base in looks.baselines_of(db, watch.run_id).values()]
            jobs.demote(db, watch.id, except_audits=urgent)

    def _late_refusal(self, db: Connection, new: Submission) -> str | None:
        """For a rival that arrived while the checkpoint was being pinned."""
        rival = rivals.find(db, self.watch.run_id, new.step, new.source, self.watch.id)
        if rival is None or self.watch.replaces or rival.id == self.displaced.get(new.step):
            return None
        return str(rivals.refusal(rival, new.source))
