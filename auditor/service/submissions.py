"""Submits, cancels and retries audits. None of this loads a model or talks to the broker."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from auditor.backends.backend import filing, queue_for
from auditor.backends.registry import backend_for
from auditor.checkpoints.files import signature
from auditor.checkpoints.layouts import step_of
from auditor.checkpoints.location import check_source, signature_of
from auditor.core import buckets
from auditor.core.errors import InputError
from auditor.pipeline import lifecycle, losses, rivals
from auditor.pipeline.runner import NEEDS_WEIGHTS
from auditor.service import pins, weights
from auditor.service.log_jobs import Whereabouts, look_again
from auditor.service.requests import Request
from auditor.store import Store, audits, jobs, watches
from auditor.store.audits import Audit
from auditor.store.jobs import SUBMITTED, Job
from auditor.store.watches import Watch


@dataclass(frozen=True)
class Submission:
    step: int
    source: str
    signature: str | None
    pin: str | None
    watch_id: int | None = None


def submit(
    store: Store,
    model: str,
    request: Request,
    run: str | None,
    step: int | None,
    copy: bool = True,
    replace: bool = False,
) -> Audit:
    """The same files under the same request give the audit that they already have."""
    has_files = backend_for(request.config).reads_weights
    source = check_source(model) if has_files else model
    run, step = filing(source, run, step)
    files = signature_of(source) if has_files else None
    displaces = weights.displaced(store, run, step, source, request, replace)
    submission = Submission(step, source, files, None)
    with store.transaction() as db:
        if found := _existing(db, audits.ensure_run(db, run), submission, request):
            return found
    pin = _pin(store, source, files, copy)
    with ExitStack() as unused, store.transaction(brief=True) as db:
        unused.callback(pins.discard, store, pin)
        run_id = audits.ensure_run(db, run)
        if found := _existing(db, run_id, submission, request):
            return found
        rivals.check(db, run_id, step, source, displaces)
        unused.pop_all()
        return enqueue(db, run_id, Submission(step, source, files, pin), request)


def enqueue(db: Connection, run_id: int, submission: Submission, request: Request) -> Audit:
    """The caller has locked the run."""
    device = request.config.model.device
    plan = Job(
        "plan", {}, queue="cpu" if device == "auto" else queue_for(device), priority=SUBMITTED
    )
    asked = {"request": request.dump(), "suites": list(request.suites), "state": "queued"}
    return lifecycle.begin(db, run_id, [plan], **vars(submission), **asked)


def cancel(store: Store, audit_id: int) -> Audit:
    """A job that is under way runs to its end, and its results are discarded."""
    with store.transaction(brief=True) as db:
        lifecycle.stop(db, audit_id, "cancelled", "Cancelled by request.")
        audit = audits.get(db, audit_id)
    if audit.state in audits.OPEN:
        raise InputError(f"Audit {audit_id} can't be cancelled: it has its scores already.")
    if audit.state != "cancelled":
        raise InputError(f"Audit {audit_id} can't be cancelled: its state is {audit.state}.")
    pins.free(store)
    return audit


def retry(store: Store, audit_id: int, copy: bool = True) -> Audit:
    """Keeps the work that was done. New files, or its watch's new settings, may need a new one.

    Asked again while that is under way, it gives the same audit.
    """
    try:
        return _retry(store, audit_id, copy)
    except InputError:
        with store.transaction() as db:
            audit = audits.get(db, audit_id)
            audit = audits.get(db, audit.same_as) if audit.same_as else audit
        if audit.state in audits.OPEN and (audit.request or audit.is_scored):
            return audit
        raise


def _retry(store: Store, audit_id: int, copy: bool) -> Audit:
    with store.transaction() as db:
        audit = _stopped(audits.get(db, audit_id))
        watch = watches.get(db, audit.watch_id) if audit.watch_id else None
        if watch and audit.is_followed:
            return _retry_step(store, db, _stopped(audits.locked(db, audit_id)), watch)
        asked = watch.request if watch else audit.request
        lost = {job.stage for job in losses.jobs_to_repeat(store, db, audit)}
        is_rolled_out = jobs.current_stage(db, audit.id) not in NEEDS_WEIGHTS
        if audit.is_scored and asked == audit.request:
            lifecycle.resume(store, db, _stopped(audits.locked(db, audit_id)).id)
            return audits.get(db, audit_id)
    request, files, fresh = Request.load(asked), audit.signature, None
    is_pinned, replace = pins.is_intact(store, audit), bool(watch and watch.replaces)
    if asked != audit.request or not is_rolled_out or not lost.isdisjoint(NEEDS_WEIGHTS):
        files = _files_now(store, audit, request, is_pinned, has_lost_work=bool(lost))
        if files != audit.signature or not is_pinned:
            fresh, is_pinned = _pin(store, audit.source, files, copy), False
    with ExitStack() as unused:
        unused.callback(pins.discard, store, fresh)
        known = audit.fingerprint if files == audit.signature else None
        place = audit.run, audit.step, audit.source
        displaces = weights.displaced(store, *place, known or request, replace, audit.watch_id)
        with store.transaction(brief=True) as db:
            old = _stopped(audits.locked(db, audit_id)).pin
            rivals.check(db, audit.run_id, audit.step, audit.source, displaces, audit.watch_id)
            pin = old if is_pinned else fresh
            again = Submission(audit.step, audit.source, files, pin, audit.watch_id)
            resumed = _reopen(store, db, audit, again, request, asked == audit.request)
        unused.pop_all()
    for name in {old, fresh} - {resumed.pin}:
        pins.discard(store, name)
    return resumed


def _retry_step(store: Store, db: Connection, audit: Audit, watch: Watch) -> Audit:
    """Of a log. Rows that have changed need no retry, as the watch submits them by itself."""
    if audit.left_behind:
        raise InputError(f"Audit {audit.id} can't be retried: the log no longer has its rows.")
    if fault := Whereabouts.of(audit).fault:
        look_again(db, watch.id)
        raise InputError(f"{fault} Repair the file, and its watch will score it.")
    asked = Request.load(watch.request).for_logs.dump() if watch.follows_logs else audit.request
    if audit.recipe and not audit.is_scored and asked != audit.request:
        same = "step", "source", "suites", "watch_id", "signature", "extents"
        columns = {name: getattr(audit, name) for name in same}
        plan = Job("plan", {}, priority=SUBMITTED)
        heir = lifecycle.begin(db, audit.run_id, [plan], state="queued", request=asked, **columns)
        lifecycle.leave_behind(db, [audit])
        return heir
    if not audit.recipe:
        audits.update(db, audit.id, request=asked)
    lifecycle.resume(store, db, audit.id)
    return audits.get(db, audit.id)


def _files_now(
    store: Store, audit: Audit, request: Request, is_pinned: bool, has_lost_work: bool
) -> str | None:
    """The signature of the files to audit: the source's if it was repaired, or else as before."""
    source = Path(audit.source)
    if not (audit.signature and source.is_absolute()):
        request.admit(audit.source)
        is_remote = audit.signature and buckets.is_url(audit.source)
        return signature_of(audit.source) if is_remote else audit.signature
    # Any other folder may hold a later step by now, and only a failure calls for a repair.
    is_of_step = audit.state == "failed" or (step_of(source) or ("", None))[1] == audit.step
    try:
        request.admit(audit.source)
        if (files := signature(source)) == audit.signature:
            return files
        if not (is_of_step and source.exists()):
            lack = "Its pin is gone"
            if has_lost_work:
                lack = f"Its files in {store.artifacts.place.root} and its pin are gone"
            raise InputError(
                f"Audit {audit.id} needs its weights. {lack}, and {source} has been changed or "
                "deleted. Put the checkpoint back, or submit a copy of it."
            )
        check_source(audit.source)
    except InputError:
        if is_pinned:
            return audit.signature
        raise
    return files


def _reopen(
    store: Store, db: Connection, audit: Audit, again: Submission, request: Request, is_same: bool
) -> Audit:
    """Or hands it over to the audit that these files and settings have, or to a new one."""
    heir = None
    if again.signature != audit.signature or not is_same:
        heir = _existing(db, audit.run_id, again, request)
        # Ids say which audits a resumed run rolled back, so new files can't be given an old id.
        run = audits.of_run(db, audit.run_id)
        is_overtaken = any(other.id > audit.id and other.step <= audit.step for other in run)
        if not heir and (audit.recipe or is_overtaken or not is_same):
            heir = enqueue(db, audit.run_id, again, request)
    if heir:
        audits.update(db, audit.id, pin=None)
        lifecycle.hand_over(db, audit, heir)
        return heir
    audits.update(db, audit.id, signature=again.signature, pin=again.pin)
    lifecycle.resume(store, db, audit.id)
    return audits.get(db, audit.id)


def _existing(db: Connection, run_id: int, new: Submission, request: Request) -> Audit | None:
    """Not one that another source's checkpoint has since replaced."""
    rival = rivals.find(db, run_id, new.step, new.source, new.watch_id)
    for audit in audits.at_step(db, run_id, new.step) if new.signature else ():
        same = (audit.signature, audit.request) == (new.signature, request.dump())
        # Files from an archive can have the names, sizes and times of other weights.
        same &= not rival or audit.source == new.source
        found = audits.get(db, audit.same_as) if same and audit.same_as else audit
        if same and found.state not in audits.STOPPED and not (rival and rival.id > found.id):
            return found
    return None


def _pin(store: Store, source: str, files: str | None, copy: bool) -> str | None:
    try:
        return pins.take(store, source, files, copy)
    except FileNotFoundError:
        raise InputError(f"{source} has been changed or deleted.") from None


def _stopped(audit: Audit) -> Audit:
    if audit.state not in audits.STOPPED:
        raise InputError(f"Audit {audit.id} can't be retried: its state is {audit.state}.")
    if not audit.request and not audit.is_scored:
        raise InputError(f"Audit {audit.id} was run by a command. Repeat that to resume it.")
    return audit
