"""Submits checkpoints from inside a transformers Trainer."""

import logging
import os
import threading
from functools import partial
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from auditor.alerts import stalls
from auditor.alerts.wording import title
from auditor.core.config import ConfigSource, load_config
from auditor.core.errors import first_line
from auditor.core.series import DROPS
from auditor.core.settings import Settings
from auditor.service import watcher
from auditor.service.chores import repeating
from auditor.service.requests import Request
from auditor.store import Store, alerts, disclosures, watches
from auditor.store.database import now

log = logging.getLogger(__name__)

_STOPPING = (*DROPS, "floor")
_SECONDS_AT_END = 30


class AuditCallback(TrainerCallback):
    """Watches the Trainer's `output_dir`, and pins and submits each checkpoint as it is saved.

    Workers, or `auditor watch` in another process, do the audits. A bad config raises here, before
    training. After that nothing does: all the work is on a thread, which logs its trouble and
    tries again, and which never talks to the broker. It warns when nothing is doing the audits.

    With `stop_on_alert`, training saves and stops once the run has a firing `drop`, `confounded` or
    `floor` alert that nobody has acknowledged or silenced.
    """

    def __init__(
        self,
        run: str | None = None,
        *,
        config: ConfigSource = None,
        every: int | None = None,
        stop_on_alert: bool = False,
    ) -> None:
        watcher.check(run or "run", every)
        self._request = None if config is None else Request.of(load_config(config))
        self._run, self._every, self._stop_on_alert = run, every, stop_on_alert
        self._settings = Settings.from_environment()
        self._link: _Link | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.is_world_process_zero:
            folder = os.path.abspath(str(args.output_dir))  # noqa: PTH100 (touches no file)
            self._link = _Link(self, folder)
            self._link.start()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if not _is_distributed() and self._is_told_to_stop(args):
            control.should_save = control.should_training_stop = True

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._link:
            self._link.wake.set()
        # Ranks must stop together, and at a save they are waiting for each other anyway.
        if _is_distributed() and self._is_told_to_stop(args):
            control.should_training_stop = True

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if link := self._link:
            link.ending.set()
            link.wake.set()
            link.join(_SECONDS_AT_END)
            self._link = None

    def _is_told_to_stop(self, args: TrainingArguments) -> bool:
        if not self._stop_on_alert:
            return False
        alert = self._link.alert if self._link else None
        if alert:
            log.warning("Stopping training. %s", alert)
        if not _is_distributed():
            return bool(alert)
        flag = torch.tensor(int(bool(alert)), device=args.device)
        torch.distributed.broadcast(flag, src=0)
        return bool(flag)


class _Link(threading.Thread):
    """Everything that touches the database or the disk."""

    def __init__(self, owner: AuditCallback, folder: str) -> None:
        super().__init__(daemon=True)
        self._owner, self._folder = owner, folder
        self._store: Store | None = None
        self._watch: watches.Watch | None = None
        self._warned: object = None
        self.wake, self.ending = threading.Event(), threading.Event()
        self.alert: str | None = None

    def run(self) -> None:
        trouble = None
        while True:
            self.wake.clear()
            last = self.ending.is_set()
            try:
                self._visit(last)
                trouble = None
            except Exception as error:
                if first_line(error) != trouble:
                    trouble = first_line(error)
                    log.warning("Checkpoints are not being submitted for audit. %s", trouble)
            if last:
                break
            self.wake.wait(self._owner._settings.heartbeat)
        if self._store:
            self._store.close()

    def _visit(self, last: bool) -> None:
        owner = self._owner
        store = self._store = self._store or Store(owner._settings)
        if self._watch is None:
            watch = watcher.start(store, self._folder, owner._run, owner._request, owner._every)
            with store.transaction(brief=True) as db:
                self._watch = watcher.set_state(db, watch.id, "active")
        show_life = partial(_show_life, store, self._watch.id)
        show_life()
        with repeating(show_life, store.settings.heartbeat, wait=True):  # Pinning can take long.
            watch = watcher.poll(store, self._watch.id)
        with store.transaction(brief=True) as db:
            stall = stalls.stall_of(db, watch.run_id, store.settings)
            self._warn(watch, stall or stalls.neglect_of(db, watch.run_id, store.settings))
            if last and watch.state == "active":
                watcher.set_state(db, watch.id, "ended")
            time = now(db)
            heeded = [
                alert
                for alert in alerts.page(db, watch.run_id, "firing")
                if alert.content.kind in _STOPPING
                and not alert.acknowledged_at
                and (alert.silenced_until or time) <= time
            ]
            if heeded and owner._stop_on_alert:
                disclosures.state(db, watch.run_id, audits_steered=True)
        told = (f"{title(a)}. To train on, run `auditor alerts ack {a.id}`." for a in heeded)
        self.alert = next(told, None)

    def _warn(self, watch: watches.Watch, stall: str | None) -> None:
        """Again at each checkpoint, since one line is soon lost in a trainer's log."""
        state = (stall, watch.newest) if stall else None
        if state and state != self._warned:
            log.warning("Nothing is auditing the checkpoints of %s. %s", watch.run, stall)
        elif self._warned and not state:
            log.warning("The checkpoints of %s are being audited again.", watch.run)
        self._warned = state


def _show_life(store: Store, watch_id: int) -> None:
    with store.transaction(brief=True) as db:
        watches.follow(db, watch_id, store.settings.stale_after)


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
