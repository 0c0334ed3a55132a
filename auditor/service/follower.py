"""Follows a stored watch in a process of its own, which shares no lock or memory with a trainer."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from auditor.core.errors import AuditorError
from auditor.core.settings import Settings
from auditor.core.stderr_log import log_to_stderr
from auditor.service import scheduler
from auditor.service.worker import PATIENCE
from auditor.store import Store, watches

log = logging.getLogger(__name__)

_NICENESS = 10
_ONE_CORE_AND_NO_GPU = {
    "CUDA_VISIBLE_DEVICES": "",
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}


class Follower:
    """If its owner dies, the process scores what is left and ends."""

    def __init__(self, settings: Settings, watch_id: int) -> None:
        self._settings, self._watch_id = settings, watch_id
        self._start()

    def revive(self) -> None:
        if (status := self._process.poll()) is not None:
            log.warning("The scoring process ended with status %d. Starting another.", status)
            self.finish()
            self._start()

    def finish(self) -> None:
        """Waits for it to take a last look, and to finish the work."""
        # A byte as well as the pipe's end, which a data loader's forked workers may hold open.
        self._process.communicate(b"\n")

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=os.environ | _ONE_CORE_AND_NO_GPU | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the trainer.
            bufsize=0,
        )
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(pickle.dumps((self._settings, self._watch_id)))


def _follow() -> None:
    os.nice(_NICENESS)
    log_to_stderr()
    owner = os.fdopen(0, "rb", buffering=0)  # A buffer's lock would be held as Python exits.
    settings, watch_id = pickle.load(owner)
    (listener := threading.Thread(target=owner.read, args=(1,), daemon=True)).start()
    try:
        with Store(settings, patience=PATIENCE) as store:
            with store.transaction() as db:
                watch = watches.get(db, watch_id)
            scheduler.follow(store, watch, is_over=lambda: not listener.is_alive())
    except AuditorError as error:
        sys.exit(f"Rollouts are not being scored. {error}")


if __name__ == "__main__":
    _follow()
