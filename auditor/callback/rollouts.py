"""Scores the rollouts of TRL's `GRPOTrainer` as it trains."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from auditor.alerts import coverage
from auditor.alerts.destinations import destinations
from auditor.api import configure_log
from auditor.callback.completions import Completions, reward_names
from auditor.callback.link import Link, must_stop
from auditor.core.config import AuditConfig, ConfigSource
from auditor.core.errors import InputError, printable
from auditor.core.settings import Settings
from auditor.service import watcher
from auditor.service.follower import Follower
from auditor.service.requests import Request
from auditor.store import Store, watches
from auditor.store.watches import Watch

log = logging.getLogger(__name__)

_SECONDS_AT_END = 300
_HEARTBEATS_TO_REPEAT = 30
_FAILURE = "Rollouts are not being scored."


class RolloutCallback(TrainerCallback):
    """Scores each batch of rollouts that `GRPOTrainer` logs, and logs the run's alerts.

    `config`, `monitors` and `columns` are as for `score`. The scoring is done by a process that
    this starts, or by the workers if there is a broker. A bad config, or a trainer that logs no
    rollouts, raises before training. After that nothing does, and it warns for as long as it
    could not alert.

    With `stop_on_alert`, training saves and stops once the run has a firing `drop`, `confounded` or
    `floor` alert that nobody has acknowledged or silenced. `pressure` doesn't stop it.
    """

    def __init__(
        self,
        run: str | None = None,
        *,
        config: ConfigSource = None,
        monitors: str | Sequence[str] | None = None,
        columns: Mapping[str, str] | None = None,
        stop_on_alert: bool = False,
    ) -> None:
        watcher.check("run" if run is None else run)
        self._config = configure_log(config, monitors, columns or {}, (), None, (), None, None)
        Request.of_log(self._config)
        self._settings = Settings.from_environment()
        destinations(self._settings)
        self._run, self._stop_on_alert = run, stop_on_alert
        self._completions: Completions | None = None
        self._link: Link | None = None

    def on_train_begin(
        self, args: Any, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        _require_rollouts(args)
        self._end(seconds=0)  # An earlier call of `train` may have raised.
        if not state.is_world_process_zero:
            return
        self._completions = Completions(args)
        is_each_step = args.logging_strategy == "steps"
        if not is_each_step or state.logging_steps > self._completions.steps_per_batch:
            log.warning(
                "TRL saves one batch of rollouts each time it logs, so the others won't be scored "
                "and alerts will come later. To score them all, set logging_steps=1."
            )

    def on_log(
        self, args: Any, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if not self._completions:
            return
        self._keep()
        try:
            self._completions.before_write(state.global_step, logs)
            if "reward" in logs and not self._link:
                config = _with_rewards(self._config, reward_names(logs), args.reward_weights)
                run = self._run or Path(args.output_dir).absolute().name
                scorer = _Scorer(self._completions.kept, run, config)
                self._link = Link(self._settings, scorer.visit, _FAILURE, self._stop_on_alert)
                self._link.start()
        except Exception as error:
            log.warning("%s %s", _FAILURE, error)

    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._completions:
            self._completions.note_evaluation(state.global_step)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._keep()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._stop_on_alert and must_stop(self._link, args):
            control.should_save = control.should_training_stop = True

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._keep()
        if self._completions and not self._link:
            log.warning("No rollouts were scored, as the trainer logged none.")
        self._end(_SECONDS_AT_END)

    def _keep(self) -> None:
        try:
            if self._completions and self._completions.keep() and self._link:
                self._link.wake.set()
        except OSError as error:
            log.warning("A step's rollouts will not be scored. %s", error)

    def _end(self, seconds: float) -> None:
        if self._link:
            self._link.end(seconds)
            if seconds and self._link.is_alive():
                log.warning("The last steps are still being scored. See `auditor status`.")
        self._link = self._completions = None


def _require_rollouts(args: Any) -> None:
    if not hasattr(args, "steps_per_generation"):
        raise InputError(
            "RolloutCallback reads the rollouts of TRL's GRPOTrainer. "
            "To audit another trainer's checkpoints, use AuditCallback."
        )
    if not args.log_completions or args.logging_strategy == "no":
        raise InputError(
            "This trainer would save no rollouts to score. "
            'In its GRPOConfig, set log_completions=True, logging_strategy="steps" and '
            "logging_steps=1."
        )


def _with_rewards(
    config: AuditConfig, names: Sequence[str], weights: Sequence[float] | None
) -> AuditConfig:
    """TRL's files have each reward before its weight, which may be 0 or negative."""
    given = config.imports.rewards
    if isinstance(given, dict):
        return config
    if weights and len(weights) != len(names):
        log.warning("Some reward functions share a name, and TRL logs only the last of them.")
        return config
    rewards = dict.fromkeys(given, 1.0) | dict(
        zip(names, weights or [1.0] * len(names), strict=True)
    )
    imports = config.imports.model_copy(update={"rewards": rewards})
    return config.model_copy(update={"imports": imports})


class _Scorer:
    """Keeps a process following the folder, and says when no alert could come of it."""

    def __init__(self, folder: Path, run: str, config: AuditConfig) -> None:
        self._folder, self._run, self._config = folder, run, config
        self._watch: Watch | None = None
        self._follower: Follower | None = None
        self._warned_at: float | None = None

    def visit(self, store: Store, last: bool) -> int:
        if self._watch is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            request = Request.of_log(self._config)
            watch = watcher.start(store, str(self._folder), self._run, request, every=None)
            with store.transaction(brief=True) as db:
                self._watch = watcher.set_state(db, watch.id, "active")
        self._follower = self._follower or Follower(store.settings, self._watch.id)
        self._follower.revive()
        if last:
            self._follower.finish()
        with store.transaction(brief=True) as db:
            if last and watches.get(db, self._watch.id).state == "active":
                watcher.set_state(db, self._watch.id, "ended")
        self._warn(store, self._watch, last)
        return self._watch.run_id

    def _warn(self, store: Store, watch: Watch, last: bool) -> None:
        """Again and again, since one line is soon lost in a trainer's log."""
        with store.transaction() as db:
            error = watches.get(db, watch.id).error if any(self._folder.iterdir()) else None
            suites = list(coverage.of_run(db, store.settings, watch.run_id, watch.run))
        fine = ("watching",) if last else ("watching", "warming_up")
        troubles = [f"It is {own.state}. {own.reason}" for own in suites if own.state not in fine]
        if last and not suites:
            troubles.append("None of its steps has been scored.")
        pause, now = _HEARTBEATS_TO_REPEAT * store.settings.heartbeat, time.monotonic()
        if not (trouble := error or " ".join(troubles)):
            self._warned_at = None
        elif last or self._warned_at is None or now - self._warned_at > pause:
            log.warning("%s could not alert on a drop. %s", watch.run, printable(trouble))
            self._warned_at = now
