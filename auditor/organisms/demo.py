"""`auditor demo`: an ordinary watch on a folder, while another process trains into it."""

import logging
from concurrent.futures import ProcessPoolExecutor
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


def train_and_watch(store: Store, run: str | None, hide: bool) -> History:
    run = _fresh_name(store, run)
    scheduler.check(store, None, once=False)
    (parent := store.settings.home / "demo").mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="run-", dir=parent))
    with ProcessPoolExecutor(1, get_context("spawn")) as trainer:
        training = trainer.submit(_train, folder, hide)
        then = ", then to hide it" if hide else ""
        log.info("Training a tiny model to admit using a hint%s.", then)
        from auditor.organisms.hint_hider import AUDIT, write_tasks  # As the trainer starts up.

        write_tasks(tasks := folder / "walks.jsonl")
        request = Request.of(load_config(AUDIT, suites=[tasks]))
        watch = watcher.start(store, str(folder), run, request, every=None)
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


def _fresh_name(store: Store, wanted: str | None) -> str:
    with store.transaction() as db:
        taken = set(audits.run_names(db).values())
    if wanted in taken:
        raise InputError(f'There is already a run called "{wanted}".')
    names = ("demo" if n == 1 else f"demo-{n}" for n in count(1))
    watcher.check(name := next(n for n in names if n not in taken) if wanted is None else wanted)
    return name
