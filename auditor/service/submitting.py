"""Submits, cancels and retries audits. None of this loads a model or talks to the broker."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from auditor.checkpoints import check_source, signature
from auditor.errors import InputError
from auditor.pipeline import lifecycle
from auditor.pipeline.model_plan import filing, queue_for
from auditor.pipeline.runner import NEEDS_WEIGHTS
from auditor.service import pins
from auditor.service.requests import Request
from auditor.store import Store, audits, jobs, watches
from auditor.store.audits import Audit
from auditor.store.jobs import SUBMITTED, Job


@dataclass(frozen=True)
class Submission:
    step: int
    source: str
    signature: str | None
    pin: str | None
    watch_id: int | None = None


def submit(
    store: Store, model: str, request: Request, run: str | None, step: int | None, copy: bool = True
) -> Audit:
    """The same files under the same request give the audit that they already have."""
    served = request.config.model.endpoint
    source = model if served else check_source(model)
    run, step = filing(source, run, step)
    files = signature(Path(source)) if Path(source).is_absolute() and not served else None
    with store.transaction() as db:
        if found := _existing(db, audits.ensure_run(db, run), step, files, request):
            return found
    submission = Submission(step, source, files, _pin(store, source, files, copy))
    with store.transaction(brief=True) as db:
        run_id = audits.ensure_run(db, run)
        if not (found := _existing(db, run_id, step, files, request)):
            return enqueue(db, run_id, submission, request)
    pins.discard(store, submission.pin)
    return found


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
    if audit.state != "cancelled":
        raise InputError(f"Audit {audit_id} can't be cancelled: its state is {audit.state}.")
    pins.free(store)
    return audit


def retry(store: Store, audit_id: int, copy: bool = True) -> Audit:
    """Keeps the work that was done. If its watch has new settings, a new audit has those."""
    with store.transaction() as db:
        audit = _stopped(audits.get(db, audit_id))
        request = _current_request(db, audit)
        rolled_out = jobs.current_stage(db, audit.id) not in NEEDS_WEIGHTS
        rolled_out &= request == audit.request and not lifecycle.lost_states(store, db, audit)
    if request and not (audit.pin or rolled_out):
        Request.load(request).admit(audit.source)
    fresh = None if audit.pin or rolled_out else _pin(store, audit.source, audit.signature, copy)
    with ExitStack() as unused, store.transaction(brief=True) as db:
        unused.callback(pins.discard, store, fresh)
        if not (pin := _stopped(audits.locked(db, audit_id)).pin):
            pin = fresh
            unused.pop_all()
        if request == audit.request:
            audits.update(db, audit.id, pin=pin)
            lifecycle.resume(store, db, audit.id)
            return audits.get(db, audit.id)
        again = Submission(audit.step, audit.source, audit.signature, pin, audit.watch_id)
        heir = enqueue(db, audit.run_id, again, Request.load(request))
        audits.update(db, audit.id, state="duplicate", same_as=heir.id, pin=None, key=None)
        return heir


def _existing(
    db: Connection, run_id: int, step: int, files: str | None, request: Request
) -> Audit | None:
    for audit in audits.at_step(db, run_id, step) if files else ():
        same = (audit.signature, audit.request) == (files, request.dump())
        found = audits.get(db, audit.same_as) if same and audit.same_as else audit
        if same and found.state not in ("failed", "cancelled"):
            return found
    return None


def _pin(store: Store, source: str, files: str | None, copy: bool) -> str | None:
    try:
        return pins.take(store, source, files, copy)
    except FileNotFoundError:
        raise InputError(f"{source} has been changed or deleted.") from None


def _stopped(audit: Audit) -> Audit:
    if audit.state not in ("failed", "cancelled"):
        raise InputError(f"Audit {audit.id} can't be retried: its state is {audit.state}.")
    if not audit.request and not audit.is_scored:
        raise InputError(f"Audit {audit.id} was run by a command. Repeat that to resume it.")
    return audit


def _current_request(db: Connection, audit: Audit) -> object:
    return watches.get(db, audit.watch_id).request if audit.watch_id else audit.request
