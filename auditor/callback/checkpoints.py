"""Submits checkpoints from inside a transformers Trainer."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from auditor.alerts import stalls
from auditor.callback.link import Link, is_distributed, must_stop
from auditor.core.config import ConfigSource, load_config
from auditor.core.settings import Settings
from auditor.service import watcher
from auditor.service.chores import repeating
from auditor.service.requests import Request
from auditor.store import Store, watches
from auditor.store.watches import Watch

log = logging.getLogger(__name__)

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
        request = None if config is None else Request.of(load_config(config))
        self._start = partial(watcher.start, run=run, request=request, every=every)
        self._stop_on_alert = stop_on_alert
        self._settings = Settings.from_environment()
        self._link: Link | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.is_world_process_zero:
            folder = os.path.abspath(str(args.output_dir))  # noqa: PTH100 (touches no file)
            submitter = _Submitter(partial(self._start, source=folder))
            failure = "Checkpoints are not being submitted for audit."
            self._link = Link(self._settings, submitter.visit, failure, self._stop_on_alert)
            self._link.start()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._stop_on_alert and not is_distributed() and must_stop(self._link, args):
            control.should_save = control.should_training_stop = True

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._link:
            self._link.wake.set()
        # Ranks must stop together, and at a save they are waiting for each other anyway.
        if self._stop_on_alert and is_distributed() and must_stop(self._link, args):
            control.should_training_stop = True

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._link:
            self._link.end(_SECONDS_AT_END)
            self._link = None


class _Submitter:
    def __init__(self, start: Callable[[Store], Watch]) -> None:
        self._start = start
        self._watch: Watch | None = None
        self._warned: object = None

    def visit(self, store: Store, last: bool) -> int:
        if self._watch is None:
            watch = self._start(store)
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
        return watch.run_id

    def _warn(self, watch: Watch, stall: str | None) -> None:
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
