"""The chores that every long-lived process shares. Any number may do them at once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

from auditor.alerts import raising
from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.errors import AuditorError
from auditor.pipeline import lifecycle
from auditor.series import Incident
from auditor.service import broker, pins
from auditor.service.repeating import repeating
from auditor.service.requests import Request
from auditor.service.working import process_name
from auditor.store import Store, audits, home, jobs, watches, workers
from auditor.store.database import now
from auditor.store.watches import Watch

MAX_ATTEMPTS = 4
_USUAL_WAITS = 3
_LEAST_QUIET = timedelta(hours=1)


@contextmanager
def running(store: Store, queues: Sequence[str]) -> Iterator[None]:
    """On threads of their own, so that no audit and no slow receiver holds the others up."""
    beat, places = store.settings.heartbeat, destinations(store.settings)
    home.require_shared(store)
    with ExitStack() as stack:
        _announce(store, queues)
        stack.callback(_withdraw, store)
        stack.enter_context(repeating(partial(_announce, store, queues), beat, wait=True))
        for chore, seconds in (
            (partial(sweep, store), beat),
            (partial(broker.top_up, store), beat / 2),
            (partial(deliver, store, places), beat / 2),
            (partial(pins.free_orphans, store), 3600),
        ):
            stack.enter_context(repeating(chore, seconds))
        yield


def sweep(store: Store) -> None:
    _reclaim(store)
    lifecycle.fail_orphans(store)
    with store.transaction() as db:
        live, time = watches.live(db), now(db)
    quiet = [watch for watch in live if _silence(watch, time)]
    for watch in quiet:
        with store.transaction(brief=True) as db:
            audits.lock_run(db, watch.run_id)
            if incident := _silence(watches.get(db, watch.id), now(db)):
                raising.set_quiet(db, watch.run_id, watch.id, incident)
    pins.free(store)


def _reclaim(store: Store) -> None:
    """Queues again the jobs whose workers have gone silent."""
    with store.transaction() as db:
        stale = jobs.stale(db, store.settings.stale_after)
    for suspect in stale:
        with store.transaction(brief=True) as db:
            audits.locked(db, suspect.audit_id)
            for job in jobs.stale(db, store.settings.stale_after, suspect.id):
                if job.attempts < MAX_ATTEMPTS:
                    jobs.write(db, job, state="queued", token=None)
                    continue
                cause = job.error or "Its worker died or froze each time. Is it out of memory?"
                reason = f"A {job.stage} job was tried {job.attempts} times. {cause}"
                lifecycle.stop(db, job.audit_id, "failed", reason)


def _silence(watch: Watch, time: datetime) -> Incident | None:
    limit = max(timedelta(seconds=_USUAL_WAITS * watch.usual_wait), _LEAST_QUIET)
    if minutes := Request.load(watch.request).config.alerts.quiet_minutes:
        limit = timedelta(minutes=minutes)
    if watch.state != "active" or time - watch.found_at < limit:
        return None
    reason = f"Nothing has arrived in {watch.source} since {watch.found_at:%Y-%m-%d %H:%M} UTC."
    if watch.polled_at is None or time - watch.polled_at > limit / 2:
        reason += " Nothing has polled it lately: is `auditor watch` running?"
    elif watch.error:
        reason += f" {watch.error}"
    return Incident("quiet", watch.newest[0] if watch.newest else None, reason=reason)


def _announce(store: Store, queues: Sequence[str]) -> None:
    with store.transaction(brief=True) as db:
        workers.announce(db, process_name(), queues)


def _withdraw(store: Store) -> None:
    # Through a store of its own, which won't wait for a database that is down.
    with suppress(AuditorError), Store(store.settings) as own, own.transaction() as db:
        workers.withdraw(db, process_name())
