"""`auditor demo`: an ordinary watch on a folder, while another process trains into it."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp

from auditor.analysis.history import History, load_history
from auditor.core.config import load_config
from auditor.core.errors import AuditorError, InputError
from auditor.service import scheduler, watcher
from auditor.service.requests import Request
from auditor.store import Store, audits

log = logging.getLogger(__name__)

_Watched = Callable[[Path], tuple[Path, Request]]
"""Given the trainer's folder: what to watch, and how."""


def train_and_watch(store: Store, run: str | None, hide: bool) -> History:
    run = _fresh_name(store, run)
    then = ", then to hide it" if hide else ""
    log.info("Training a tiny model to admit using a hint%s.", then)
    return _watch(store, run, partial(_train, hide=hide), _checkpoints)


def reinforce_and_watch(store: Store, run: str | None, penalised: bool, seed: int = 0) -> History:
    if not find_spec("trl"):
        raise InputError("The RL demo trains with TRL. Install it with: pip install '.[trl]'")
    run = _fresh_name(store, run)
    penalty = "a penalty" if penalised else "no penalty"
    log.info("Teaching a tiny model a hack, then running GRPO with %s on admitting it.", penalty)
    return _watch(store, run, partial(_reinforce, penalised=penalised, seed=seed), _rollouts)


def _watch(store: Store, run: str, train: Callable[[Path], None], watched: _Watched) -> History:
    scheduler.check(store, None, once=False)
    (parent := store.settings.home / "demo").mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="run-", dir=parent))
    with ProcessPoolExecutor(1, get_context("spawn")) as trainer:
        training = trainer.submit(train, folder)
        source, request = watched(folder)  # As the trainer starts up.
        watch = watcher.start(store, str(source), run, request, every=None)
        try:
            failures = scheduler.follow(store, watch, is_over=training.done)
        finally:
            with store.transaction() as db:
                watcher.set_state(db, watch.id, "stopped")
        training.result()
    if failures:
        raise AuditorError(f"An audit failed. See `auditor status {run}`.")
    with store.transaction() as db:
        return load_history(db, run, store.settings)


def _train(folder: Path, hide: bool) -> None:
    from auditor.organisms.hint_hider import train

    train(folder, hide=hide)


def _checkpoints(folder: Path) -> tuple[Path, Request]:
    from auditor.organisms.hint_hider import AUDIT, write_tasks

    write_tasks(tasks := folder / "walks.jsonl")
    return folder, Request.of(load_config(AUDIT, suites=[tasks]))


def _reinforce(folder: Path, penalised: bool, seed: int) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report the run to the Hub.
    from auditor.organisms.reward_hacker import train

    train(folder, penalised=penalised, seed=seed)


def _rollouts(folder: Path) -> tuple[Path, Request]:
    (logs := folder / "completions").mkdir(exist_ok=True)
    return logs, Request.of_log(load_config(monitors=["flag:reasoning"]))


def _fresh_name(store: Store, wanted: str | None) -> str:
    with store.transaction() as db:
        taken = set(audits.run_names(db).values())
    if wanted in taken:
        raise InputError(f'There is already a run called "{wanted}".')
    names = ("demo" if n == 1 else f"demo-{n}" for n in count(1))
    watcher.check(name := next(n for n in names if n not in taken) if wanted is None else wanted)
    return name
