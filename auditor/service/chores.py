"""Runs a chore over and over on a thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from auditor.core.errors import AuditorError

log = logging.getLogger(__name__)


@contextmanager
def repeating(
    chore: Callable[[], object], seconds: float, wait: bool = False, linger: float = 0
) -> Iterator[None]:
    """No error ends it, and one that persists is logged once. With `wait`, it pauses first.

    At the end, a turn that is under way gets `linger` seconds to finish.
    """
    stopped = threading.Event()

    def loop() -> None:
        last, pause = None, seconds if wait else 0
        while not stopped.wait(pause):
            pause = seconds
            try:
                chore()
                last = None
            except Exception as error:
                if str(error) != last and not stopped.is_set():
                    log.warning("%s", error, exc_info=not isinstance(error, AuditorError | OSError))
                last = str(error)

    (thread := threading.Thread(target=loop, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(linger)
