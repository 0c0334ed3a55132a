"""A callback's thread, which does all that touches the database, so that no step waits for it."""

import logging
import threading
from collections.abc import Callable

import torch
from transformers import TrainingArguments

from auditor.alerts.wording import describe, title
from auditor.core.errors import first_line, printable
from auditor.core.series import DROPS
from auditor.core.settings import Settings
from auditor.store import Store, alerts, disclosures
from auditor.store.database import now

log = logging.getLogger(__name__)

_STOPPING = (*DROPS, "floor")

Visit = Callable[[Store, bool], int]
"""Keeps a watch going, is told whether training has ended, and gives the run's id."""


class Link(threading.Thread):
    """Visits at each heartbeat and when woken. It logs its trouble and tries again."""

    def __init__(self, settings: Settings, visit: Visit, failure: str, stops: bool) -> None:
        """`failure` is a sentence on what doesn't happen when a visit fails."""
        super().__init__(daemon=True)
        self._settings, self._visit, self._failure, self._stops = settings, visit, failure, stops
        self._store: Store | None = None
        self._told: set[int] = set()
        self._ending, self.wake = threading.Event(), threading.Event()
        self.reason_to_stop: str | None = None

    def run(self) -> None:
        trouble = None
        while True:
            self.wake.clear()
            last = self._ending.is_set()
            try:
                store = self._store = self._store or Store(self._settings)
                self._heed(store, self._visit(store, last))
                trouble = None
            except Exception as error:
                if first_line(error) != trouble:
                    trouble = first_line(error)
                    log.warning("%s %s", self._failure, trouble)
            if last:
                break
            self.wake.wait(self._settings.heartbeat)
        if self._store:
            self._store.close()

    def end(self, seconds: float) -> None:
        """Waits this long for a last visit."""
        self._ending.set()
        self.wake.set()
        self.join(seconds)

    def _heed(self, store: Store, run_id: int) -> None:
        with store.transaction(brief=True) as db:
            time = now(db)
            firing = [
                alert
                for alert in alerts.page(db, run_id, "firing")
                if not alert.acknowledged_at and (alert.silenced_until or time) <= time
            ]
            stopping = [a for a in firing if self._stops and a.content.kind in _STOPPING]
            if stopping:
                disclosures.state(db, run_id, audits_steered=True)
        for new in (describe(a, self._settings.public_url) for a in reversed(firing)):
            if new.id not in self._told:
                self._told.add(new.id)
                text = printable(f"{new.title}. {new.message}")
                log.warning("Alert %d (%s). %s", new.id, new.kind, text)
        told = (f"{title(a)}. To train on, run `auditor alerts ack {a.id}`." for a in stopping)
        self.reason_to_stop = next(told, None)


def must_stop(link: Link | None, args: TrainingArguments) -> bool:
    """Every rank must ask at the same point. Only the first has a link, and it answers for all."""
    reason = link.reason_to_stop if link else None
    if reason:
        log.warning("Stopping training. %s", reason)
    if not is_distributed():
        return bool(reason)
    flag = torch.tensor(int(bool(reason)), device=args.device)
    torch.distributed.broadcast(flag, src=0)
    return bool(flag)


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
