"""The chores that every long-lived process shares. Any number may do them at once."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

from auditor.alerts import incidents, stalls
from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.core import http
from auditor.core.errors import AuditorError, Unreachable, first_line
from auditor.core.series import Incident
from auditor.core.settings import Settings
from auditor.pipeline import lifecycle
from auditor.service import broker, pins
from auditor.service.chores import repeating
from auditor.service.requests import Request
from auditor.service.worker import process_name
from auditor.store import Store, alerts, audits, disk, home, jobs, watches, workers
from auditor.store.database import now
from auditor.store.watches import Watch

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
_MAX_DEATHS_ON_A_LOG = 30
"""A log's jobs are cheap to repeat, and a restarted watcher always meets the same one first."""
_USUAL_WAITS = 3
_LEAST_QUIET = timedelta(hours=1)
_SECONDS_FOR_PING = 10


@contextmanager
def running(
    store: Store, queues: Sequence[str] | Callable[[], Sequence[str]], run_id: int | None = None
) -> Iterator[None]:
    """For a worker or a scheduler, which takes the jobs of one run, or of all.

    `queues` is a function if they may change.
    """
    beat, announce = store.settings.heartbeat, partial(_announce, store, queues, run_id)
    home.require_shared(store)
    with ExitStack() as stack:
        announce()
        stack.callback(_withdraw, store)
        stack.enter_context(repeating(announce, beat, wait=True))
        stack.enter_context(Sweeper(store).running())
        stack.enter_context(repeating(partial(pins.free_orphans, store), 3600))
        if queues and (url := store.settings.broker_url):
            stack.enter_context(repeating(partial(_try_broker, store, url), beat))
        yield


class Sweeper:
    """A stall must last from one of its sweeps to the next to raise an alert.

    After an outage or a suspended machine, every process looks dead until its next heartbeat.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._swept = store, threading.Event()
        self._suspects: Collection[int] = ()
        self.trouble: str | None = None
        """Why its last sweep failed, which the database may be in no state to record."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """On threads of their own, so that no audit and no slow receiver holds the others up."""
        store, beat = self._store, self._store.settings.heartbeat
        with ExitStack() as stack:
            for chore, seconds in (
                (self.sweep, beat),
                (self.ping, beat / 2),
                (partial(broker.top_up, store), beat / 2),
                (partial(deliver, store, destinations(store.settings)), beat / 2),
            ):
                stack.enter_context(repeating(chore, seconds))
            yield

    def sweep(self, is_last: bool = False) -> None:
        """A process's last sweep raises every stall that it finds."""
        store = self._store
        try:
            _reclaim(store)
            lifecycle.fail_orphans(store)
            with store.transaction() as db:
                stalled = stalls.stalled_runs(db, store.settings)
            lasting = stalled if is_last else stalled.intersection(self._suspects)
            self._suspects = stalled
            review_stalls(store, lasting)
            _review_silences(store)
            pins.free(store)
            disk.require_room(store.settings)
        except Exception as error:
            self.trouble = disk.shortage(store.settings) or first_line(error)
            disk.require_room(store.settings)  # The cause, in place of the write that it broke.
            raise
        self.trouble = None
        self._swept.set()

    def ping(self) -> None:
        """Tells the user's heartbeat URL, if a sweep has gone well since it was last told."""
        if not (self._swept.is_set() and (url := self._store.settings.heartbeat_url)):
            return
        self._swept.clear()
        try:
            http.get(url, _SECONDS_FOR_PING)
        except Unreachable as error:
            raise AuditorError(f"Can't reach AUDITOR_HEARTBEAT_URL: {error}.") from None


def sweep(store: Store) -> None:
    """For a process that won't sweep again."""
    sweeper = Sweeper(store)
    sweeper.sweep(is_last=True)
    try:
        sweeper.ping()
    except AuditorError as error:
        log.warning("%s", error)


def review_stalls(store: Store, suspects: Collection[int] = ()) -> None:
    """Raises an alert for each of these runs that is stalled, and resolves those that are over."""
    with store.transaction() as db:
        known = alerts.runs_firing(db, "stalled")
    for run_id in sorted({*suspects, *known}):
        with store.transaction(brief=True) as db:
            audits.lock_run(db, run_id)
            incidents.set_stalled(db, run_id, stalls.stall_of(db, run_id, store.settings))


def _reclaim(store: Store) -> None:
    """Queues again the jobs whose workers have gone silent."""
    with store.transaction() as db:
        stale = jobs.stale(db, store.settings.stale_after)
    for suspect in stale:
        with store.transaction(brief=True) as db:
            is_followed = audits.locked(db, suspect.audit_id).is_followed
            for job in jobs.stale(db, store.settings.stale_after, suspect.id):
                most = _MAX_DEATHS_ON_A_LOG if is_followed and not job.error else MAX_ATTEMPTS
                if job.attempts < most:
                    jobs.write(db, job, state="queued", token=None)
                    continue
                cause = job.error or "Its worker died or froze each time. Is it out of memory?"
                reason = f"A {job.stage} job was tried {job.attempts} times. {cause}"
                lifecycle.stop(db, job.audit_id, "failed", reason)


def _review_silences(store: Store) -> None:
    with store.transaction() as db:
        live, time = watches.live(db), now(db)
    for watch in [watch for watch in live if _silence(watch, time, store.settings)]:
        with store.transaction(brief=True) as db:
            audits.lock_run(db, watch.run_id)
            if incident := _silence(watches.get(db, watch.id), now(db), store.settings):
                incidents.set_quiet(db, watch.run_id, watch.id, incident)


def _silence(watch: Watch, time: datetime, settings: Settings) -> Incident | None:
    limit = max(timedelta(seconds=_USUAL_WAITS * watch.usual_wait), _LEAST_QUIET)
    if minutes := Request.load(watch.request).config.alerts.quiet_minutes:
        limit = timedelta(minutes=minutes)
    if watch.state != "active" or time - watch.found_at < limit:
        return None
    if stalls.lapse_of(watch, time, settings):  # It has its alert, and the trainer isn't at fault.
        return None
    reason = f"Nothing has arrived in {watch.source} since {watch.found_at:%Y-%m-%d %H:%M} UTC."
    if watch.polled_at is None or time - watch.polled_at > limit / 2:
        reason += " Nothing has polled it lately: is `auditor watch` running?"
    elif watch.error:
        reason += f" {watch.error}"
    return Incident("quiet", watch.newest[0] if watch.newest else None, reason=reason)


def _try_broker(store: Store, url: str) -> None:
    """A worker that can't hear the broker still reaches the database, and would pass for idle."""
    trouble = None
    try:
        broker.ping(url)
    except AuditorError as error:
        trouble = str(error)
    with store.transaction(brief=True) as db:
        workers.update(db, process_name(), trouble=trouble)


def _announce(
    store: Store, queues: Sequence[str] | Callable[[], Sequence[str]], run_id: int | None
) -> None:
    names = queues() if callable(queues) else queues
    with store.transaction(brief=True) as db:
        workers.announce(db, process_name(), names, run_id)
        workers.update(db, process_name(), queues=list(names))


def _withdraw(store: Store) -> None:
    # Through a store of its own, which won't wait for a database that is down.
    with suppress(AuditorError), Store(store.settings) as own, own.transaction() as db:
        workers.withdraw(db, process_name())
