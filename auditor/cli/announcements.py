"""Prints alerts while `auditor watch` runs, whichever process raised them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TextIO

from auditor.alerts import incidents
from auditor.alerts.wording import describe
from auditor.core.errors import printable
from auditor.service.chores import repeating
from auditor.store import Store, alerts


@contextmanager
def announcing(store: Store, run_id: int | None, stream: TextIO) -> Iterator[None]:
    """Each alert that fires or resolves from now on, once."""
    with store.transaction() as db:
        told, lock = alerts.states(db, run_id), Lock()

    def announce() -> None:
        with lock:
            with store.transaction() as db:
                states = alerts.states(db, run_id)
                news = [alerts.get(db, n) for n in states if states[n] != told.get(n)]
            for stored in news:
                alert = describe(stored, store.settings.public_url)
                heading = f"Alert {alert.id} ({alert.kind}, {alert.state}). {alert.title}."
                print(printable(f"{heading} {alert.message}"), file=stream, flush=True)
                told[alert.id] = alert.state

    level = incidents.log.level
    incidents.log.setLevel(logging.WARNING)  # Or those that this process raises would show twice.
    try:
        with repeating(announce, store.settings.heartbeat / 5, wait=True):
            yield
    finally:
        incidents.log.setLevel(level)
    announce()
