"""Takes a job from the database and does it, for a Celery worker or for `watch` on its own."""

import gc
import logging
import os
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from auditor.backends.backend import queue_for
from auditor.backends.registry import backend_for
from auditor.checkpoints import downloads
from auditor.checkpoints.files import signature
from auditor.core import buckets
from auditor.core.errors import (
    AuditorError,
    InputError,
    MissingPin,
    Unavailable,
    Unreachable,
    first_line,
    printable,
)
from auditor.pipeline import lifecycle
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import plan_audit, rolling_plan, stored_plan
from auditor.pipeline.runner import NEEDS_WEIGHTS, run_job
from auditor.service import pins
from auditor.service.chores import repeating
from auditor.service.log_jobs import READS_LOG, LogPlanner, Whereabouts, look_again
from auditor.service.requests import Request
from auditor.service.status import note_on
from auditor.sources.reader import Rewritten
from auditor.store import Store, audits, disk, jobs, workers
from auditor.store.audits import Audit
from auditor.store.database import now
from auditor.store.jobs import Job
from auditor.subjects.placement import queues

log = logging.getLogger(__name__)

PATIENCE = 600
"""Seconds for which a long-lived process waits for the database before it drops a job."""


class Worker:
    def __init__(self, store: Store, announcer: int | None = None) -> None:
        """`announcer` is the id of the process that reports for it, if that is another."""
        self._store, self.name = store, process_name()
        self._announced_as = process_name(announcer)
        self._loaded: dict[int, Plan] = {}  # At most one, by audit id.
        self._judging: dict[int, Plan] = {}  # Likewise, since it may hold a local judge.
        self._holding = ExitStack()  # Any server that the loaded plan uses.
        self._logs = LogPlanner(store)

    def work(self, queue: str, run_id: int | None = None) -> bool:
        """Does the queue's most urgent job. False if there was none, or no room for its results."""
        if disk.shortage(self._store.settings):  # Or the job would use up its attempts.
            return False
        with self._store.transaction(brief=True) as db:
            if not (job := jobs.claim(db, queue, self.name, run_id)):
                return False
            audit = audits.get(db, job.audit_id)
            workers.update(db, self._announced_as, active_at=now(db))
        try:
            # From this process, since a worker whose child is frozen still answers Celery's ping.
            beating = repeating(partial(self._beat, job), self._store.settings.heartbeat, wait=True)
            with beating, downloads.holding():
                self._do(audit, job)
            self._release_idle()
        except KeyboardInterrupt:
            self._holding.close()
            with self._store.transaction(brief=True) as db:
                jobs.give_back(db, job)
            raise
        except Exception as error:
            self._holding.close()
            self._loaded = {}
            self._record(audit, job, error)
        pins.free(self._store)
        return True

    def _do(self, audit: Audit, job: Job) -> None:
        check = partial(self._require_same_files, audit, job)
        check()
        if not (plan := self._plan(audit, job)):
            return
        if not run_job(self._store, plan, job, check):
            _log_lost(audit, job)
        elif audit.is_followed:  # Its steps are many, and small ones are pooled as a rule.
            if job.stage == "score":
                log.info("%s: scored.", _name(audit))
        elif job.stage in ("plan", "score"):
            log.info("%s: %s.", _name(audit), "auditing" if job.stage == "plan" else "scored")
        elif job.stage == "compare":
            with self._store.transaction() as db:
                if note := note_on(db, audits.get(db, audit.id)):
                    log.warning("%s: %s", _name(audit), note)

    def _plan(self, audit: Audit, job: Job) -> Plan | None:
        """None if the job has gone to another device's queue."""
        if audit.is_followed and job.stage in READS_LOG:
            return self._logs.plan(audit, job.stage)
        cache, weights = self._store.settings.cache, pins.weights(self._store, audit)
        if job.stage == jobs.REPLAY:  # It loads the weights itself.
            self._unload()
        if job.stage not in NEEDS_WEIGHTS:
            if job.queue != "judge":
                return stored_plan(audit, cache)
            if audit.id not in self._judging:
                self._unload()
                self._judging = {audit.id: stored_plan(audit, cache)}
            return self._judging[audit.id]
        if job.stage != "plan":
            pins.fetch(self._store, audit)
        if audit.id in self._loaded and job.stage != "plan":
            return self._loaded[audit.id]
        if job.stage != "plan":
            self._unload()
            plan = rolling_plan(audit, weights, cache)
        else:
            request = Request.load(audit.request)
            model = request.config.model.model_copy(update={"device": self._device(audit, request)})
            if queue_for(model.device) != job.queue:
                with self._store.transaction(brief=True) as db:
                    jobs.give_back(db, job, queue_for(model.device))
                return None
            self._unload()
            config = request.config.model_copy(update={"model": model})
            pins.fetch(self._store, audit)
            plan = plan_audit(weights, config, audit.run, audit.step, cache, request.allowed)
            if weights != audit.source:
                plan.backend.source = audit.source
        self._loaded = {audit.id: plan}
        if plan.config.model.server:
            self._holding.callback(plan.backend.release)
            # On a thread: no job comes to say that an audit was cancelled, or finished elsewhere.
            heartbeat = self._store.settings.heartbeat
            self._holding.enter_context(repeating(self._release_idle, heartbeat, wait=True))
        return plan

    def _device(self, audit: Audit, request: Request) -> str:
        """`auto` is settled once for a run, since precision differs between devices."""
        model = request.config.model
        if not backend_for(request.config).needs_device(request.config):
            return "cpu"
        if model.device != "auto":
            return model.device
        # A watch that began on an empty folder may be yet to announce its GPU.
        own = [] if self._store.settings.broker_url else queues()
        with self._store.transaction(brief=True) as db:
            offered = [own, *(w.queues for w in workers.seen_within(db, workers.REMEMBERED))]
            best = "cuda" if any("cuda" in names for names in offered) else "cpu"
            return audits.settle_device(db, audit.run_id, best)

    def _unload(self) -> None:
        """Before the next model is loaded: two may not fit."""
        self._holding.close()
        if self._loaded or self._judging:
            self._loaded, self._judging = {}, {}
            gc.collect()

    def _release_idle(self) -> None:
        """Gives up a server once its audit has nothing more to ask of it."""
        for audit_id, plan in self._loaded.items():
            if plan.backend and plan.backend.holds_server:
                with self._store.transaction() as db:
                    is_open = audits.get(db, audit_id).state in audits.OPEN
                    is_needed = is_open and jobs.current_stage(db, audit_id) in NEEDS_WEIGHTS
                if not is_needed:
                    plan.backend.release()

    def _beat(self, job: Job) -> None:
        with self._store.transaction(brief=True) as db:
            jobs.beat(db, job)
            # Also for a job that was cancelled, which keeps it busy all the same.
            workers.update(db, self._announced_as, active_at=now(db))

    def _has_changed(self, audit: Audit, job: Job) -> bool:
        """Even a pin can change: a hard link follows a file that is rewritten in place."""
        if buckets.is_url(audit.source):
            return False  # A download never changes.
        weights = Path(pins.weights(self._store, audit))
        is_read = job.stage in NEEDS_WEIGHTS and weights.is_absolute() and bool(audit.signature)
        return is_read and not audit.is_followed and signature(weights) != audit.signature

    def _require_same_files(self, audit: Audit, job: Job) -> None:
        if not self._has_changed(audit, job):
            return
        if not (weights := Path(pins.weights(self._store, audit))).exists():
            lost = f"Worker {self.name} can't find {weights}."
            if self._store.settings.artifacts_url:
                raise InputError(f"{lost} Mount it on every worker, or save it to a bucket.")
            if audit.pin:
                raise MissingPin(
                    f"{lost} Every worker needs the same AUDITOR_HOME. If the pin is lost, as "
                    "after a restore, a retry makes it again."
                )
            raise InputError(f"{lost} It wasn't pinned.")
        raise InputError(f"{audit.source} was rewritten before its audit was done.")

    def _record(self, audit: Audit, job: Job, error: Exception) -> None:
        weights, reason = pins.weights(self._store, audit), str(error)
        if not isinstance(error, AuditorError):
            log.error("%s: unexpected error.", _name(audit), exc_info=error)
            reason = f"{type(error).__name__}: {first_line(error)}"
        is_full = bool(disk.shortage(self._store.settings))  # Libraries have their own errors.
        rewritten = self._has_changed(audit, job) and Path(weights).exists()
        rewritten |= isinstance(error, downloads.Overwritten)
        reason = reason if isinstance(error, MissingPin) else reason.replace(weights, audit.source)
        with self._store.transaction(brief=True) as db:
            audits.lock_run(db, audit.run_id)
            if not jobs.write(db, job, error=printable(reason)):
                _log_lost(audit, job)
                return
            if isinstance(error, Rewritten) and audit.watch_id:
                outcome, reason = "overtaken", "Its rows have changed, and will be read again."
                lifecycle.leave_behind(db, [audits.get(db, audit.id)])
                look_again(db, audit.watch_id, Whereabouts.of(audit).path)
            elif rewritten and audit.watch_id:
                outcome = "overtaken"
                reason = "Training rewrote this step, and the new checkpoint has its own audit."
                lifecycle.stop(db, audit.id, "cancelled", reason)
            elif isinstance(error, Unavailable | Unreachable | OSError) or is_full:
                outcome = "will be tried again"  # By the sweep, once its heartbeat is stale.
            else:
                outcome = "failed"
                lifecycle.stop(db, audit.id, "failed", reason)
        log.warning("%s: %s. %s", _name(audit), outcome, reason)


def process_name(pid: int | None = None) -> str:
    return f"{socket.gethostname()}:{pid or os.getpid()}"


def _log_lost(audit: Audit, job: Job) -> None:
    log.info("%s: job %d is no longer this worker's.", _name(audit), job.id)


def _name(audit: Audit) -> str:
    return f"{audit.run}, step {audit.step} (audit {audit.id})"
