"""The loop behind `auditor watch`. Without a broker, it also does the audits."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.checkpoints.discovery import discover, watch_source
from auditor.core import buckets
from auditor.core.errors import (
    AuditorError,
    InputError,
    Terminated,
    Unavailable,
    first_line,
    printable,
)
from auditor.service import arrivals, broker, upkeep, watched, watcher
from auditor.service.chores import repeating
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import Store, audits, disk, home, jobs, watches
from auditor.store.database import now
from auditor.store.watches import Watch
from auditor.subjects.placement import queues

log = logging.getLogger(__name__)

_SECONDS_TO_LINGER = 10
"""For a last sign of life, which would undo the release of a watch if it came after it."""


def check(store: Store, source: str | None, once: bool, request: Request | None = None) -> None:
    """Refuses, before a watch is stored, what would keep it from working."""
    destinations(store.settings)
    broker.check(store.settings)
    home.require_shared(store)
    if source is not None and request and not request.suites:
        place = watched.source_of(source, request)
        if once and not (logs := watched.find(place, request)).files:
            raise logs.absence
    elif source is not None:
        found = watch_source(source)
        is_local = Path(found).is_absolute()
        try:
            if once or not is_local:
                discover(found)
        except InputError as error:
            is_hubs = not (is_local or buckets.is_url(found))
            advice = f" For a folder that is yet to be made, write ./{source}" if is_hubs else ""
            raise InputError(f"{error}{advice}") from None


def follow(store: Store, watch: Watch | None, is_over: Callable[[], bool]) -> int:
    """Follows one watch, or all. Once `is_over`, it looks a last time and finishes the work.

    Gives the number of audits that failed meanwhile.
    """
    worker = None if store.settings.broker_url else Worker(store)
    run_id, pause = watch.run_id if watch else None, min(store.settings.heartbeat / 2, 1)
    failed = _failed(store, run_id)
    if watch:
        log.info("%s", watched.describe(watch.source, Request.load(watch.request)))
    else:
        log.info("Watching every stored watch.")
    offered = partial(_offered, store, watch) if worker else ()
    with _following(store, watch), upkeep.running(store, offered, run_id):
        with ExitStack() as stack:
            if not is_over():
                # On a thread: checkpoints must be pinned even while a long job is running here.
                chore = partial(_poll_due, store, watch)
                stack.enter_context(repeating(chore, store.settings.heartbeat / 2))
            while not is_over():
                if not (worker and _work(worker, run_id)):
                    time.sleep(pause)
        _poll_until_settled(store, watch)
        while worker and (_work(worker, run_id) or _await_others(store, run_id, pause)):
            continue
    try:
        upkeep.sweep(store)
    finally:
        broker.nudge(store)
        deliver(store, destinations(store.settings))
    return max(_failed(store, run_id) - failed, 0)


def check_outcome(store: Store, watch: Watch) -> None:
    """After a last look: a watch that could audit nothing must not pass for one that is idle."""
    with store.transaction() as db:
        watch = watches.get(db, watch.id)
        has_audits = bool(audits.count_by_state(db, watch.run_id))
    if watch.error and (watch.follows_logs or buckets.is_url(watch.source)):
        raise InputError(watch.error)
    if not (has_audits or watch.waiting or watch.newest):
        raise watched.absence(watch.source, Request.load(watch.request))


def release(store: Store, watch: Watch | None) -> None:
    """For a follower that ends on purpose: nothing is now expected to poll its watches."""
    for each in _chosen(store, watch):
        with store.transaction(brief=True) as db:
            watches.update(db, each.id, followed_at=None)


@contextmanager
def _following(store: Store, watch: Watch | None) -> Iterator[None]:
    """Apart from polling, which takes long when a checkpoint has to be copied."""

    def show_life() -> None:
        for each in _chosen(store, watch):
            with store.transaction(brief=True) as db:
                watches.follow(db, each.id, store.settings.stale_after)

    try:
        with repeating(show_life, store.settings.heartbeat, linger=_SECONDS_TO_LINGER):
            yield
    except KeyboardInterrupt as interrupt:
        # SIGTERM comes from a machine, as at a shutdown, while training may well go on.
        if not isinstance(interrupt, Terminated):
            what = "steps" if watch and not watch.request["suites"] else "checkpoints"
            log.warning("New %s will not be audited until `auditor watch` runs again.", what)
            # Through a store of its own, which won't wait for a database that is down.
            with suppress(AuditorError), Store(store.settings) as own:
                release(own, watch)
        raise
    release(store, watch)


def _offered(store: Store, watch: Watch | None) -> list[str]:
    """It takes torch to look for a GPU, and no job of a log waits for one."""
    return ["cpu", "judge"] if watch and _chosen(store, watch)[0].follows_logs else queues()


def _failed(store: Store, run_id: int | None) -> int:
    with store.transaction() as db:
        return audits.count_by_state(db, run_id).get("failed", 0)


def _work(worker: Worker, run_id: int | None) -> bool:
    try:
        # Scoring first, so that an audit that has been rolled out ends before the next begins.
        return any(worker.work(queue, run_id) for queue in jobs.QUEUES)
    except Unavailable as error:
        log.warning("%s", error)
        time.sleep(1)
        return True


def _await_others(store: Store, run_id: int | None, pause: float) -> bool:
    """A job that a dead process held comes back when its heartbeat is stale."""
    disk.require_room(store.settings)
    with store.transaction() as db:
        if not jobs.any_open(db, run_id):
            return False
    time.sleep(pause)
    return True


def _chosen(store: Store, watch: Watch | None) -> list[Watch]:
    with store.transaction() as db:
        return [watches.get(db, watch.id)] if watch else watches.live(db)


def _poll_due(store: Store, only: Watch | None) -> None:
    with store.transaction() as db:
        current, beat = now(db), timedelta(seconds=store.settings.heartbeat)
    for watch in _chosen(store, only):
        pause = watches.heartbeats_between_polls(watch.source) * beat
        if not (pause and watch.polled_at) or watch.polled_at <= current - pause:
            try:
                watcher.poll(store, watch.id)
            except Unavailable:
                raise
            except Exception as error:  # It must not keep the other watches from being polled.
                cause = printable(f"{type(error).__name__}: {first_line(error)}")
                if cause != watch.error:
                    log.exception("Couldn't poll %s.", watch.source)
                with store.transaction(brief=True) as db:
                    watches.note_poll(db, watch.id, cause)
    broker.top_up(store)


def _poll_until_settled(store: Store, only: Watch | None) -> None:
    polled = [watcher.poll(store, watch.id, is_last=True) for watch in _chosen(store, only)]
    if unsure := [p for p in polled if any(w["reason"] == arrivals.SETTLING for w in p.waiting)]:
        time.sleep(arrivals.settling_time(store))
        for watch in unsure:
            watcher.poll(store, watch.id, is_last=True)
