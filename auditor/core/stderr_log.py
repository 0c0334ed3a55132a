"""Sends the auditor's log to stderr, for the processes that are ours to configure."""

import logging
import sys
import time

from auditor.core.errors import printable


def log_to_stderr(timed: bool = False) -> None:
    """Warnings only, unless `timed`: a long-lived process also says what it does, and when."""
    logger = logging.getLogger("auditor")
    logger.handlers = [_Stderr(timed)]
    logger.setLevel(logging.INFO if timed else logging.WARNING)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Stderr(logging.Handler):
    """Looks stderr up on each line, since a progress display replaces it while it is showing."""

    def __init__(self, timed: bool) -> None:
        super().__init__()
        self._timed = timed

    def emit(self, record: logging.LogRecord) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S ") if self._timed else ""
        text = stamp + self.format(record)
        for line in text.split("\n") if record.exc_info else [text]:
            say(line)
