"""Calls to a URL that is a credential: no library's message or log record gets out of them."""

import logging
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from socket import gaierror
from typing import Any

from auditor.core.deadlines import Overdue, within
from auditor.core.errors import Unreachable
from auditor.core.keys import content_key


def discreetly(seconds: float, url: str, send: Callable[[], str | None]) -> None:
    """Runs a function that returns the cause of its failure, unlogged and under a deadline."""
    try:
        with unlogged():
            cause = within(seconds, content_key(url), send)
    except Overdue as error:
        cause = str(error)
    except Exception as error:
        cause = _cause(error)
    if cause:
        raise Unreachable(cause)


def _cause(error: BaseException) -> str:
    """From types and error numbers alone: a message may quote the URL or the response."""
    link: BaseException | None = error
    while link:
        if isinstance(link, TimeoutError):
            return "timed out"
        if isinstance(link, gaierror):
            return "host name not found"
        if isinstance(link, ssl.SSLCertVerificationError):
            return "TLS certificate not trusted"
        if isinstance(link, ssl.SSLError):
            return "TLS failed"
        if isinstance(link, OSError) and link.errno:
            return os.strerror(link.errno).lower()
        link = link.__cause__ or link.__context__
    return f"failed with {type(error).__name__}"


_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


@dataclass(frozen=True)
class _Withholder:
    """A record factory, because a filter would miss the loggers that a plugin imports late."""

    make: Callable[..., logging.LogRecord]

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.make(*args, **kwargs)
        if (said := _withheld.get()) is not None:
            with suppress(TypeError, ValueError):
                said.append(record.getMessage())
            record.msg, record.args, record.exc_info = "", (), None
            record.levelno = logging.NOTSET - 1  # Below every handler's level.
        return record


@contextmanager
def unlogged() -> Iterator[list[str]]:
    """Collects what this thread logs, in place of the handlers. Other threads log as before."""
    if not isinstance(make := logging.getLogRecordFactory(), _Withholder):
        logging.setLogRecordFactory(_Withholder(make))
    said: list[str] = []
    token = _withheld.set(said)
    try:
        yield said
    finally:
        _withheld.reset(token)
