"""A deadline for a whole call, whichever library makes it.

A library's timeout is for one read from a socket, and starts again with every byte that arrives.
"""

import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_STUCK = 8
_MOST_SOCKETS = 2
"""A call uses its connections in turn, so only the last can be what it is waiting on."""
_UNWINDING = 0.2
"""Seconds for a call to notice that its connection was cut."""


class Overdue(TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out after {seconds:g} s")


def within(seconds: float, peer: str, call: Callable[[], T]) -> T:
    """What `call` returns or raises, or else Overdue. It runs on a thread of its own.

    At the deadline, the connections that the call opened are cut and it can open no more, so it
    mustn't take any from a pool. What can't be cut, such as a hung mount, keeps its thread. While
    a few calls to one `peer` are stuck like that, the next is overdue at once.
    """
    _watch_connections()
    _stuck.difference_update([thread for thread in _stuck.copy() if not thread.is_alive()])
    if sum(thread.name == peer for thread in _stuck.copy()) >= _MOST_STUCK:
        raise Overdue(seconds)
    outcome: Future[T] = Future()
    sockets = _Sockets()

    def run() -> None:
        _current.set(sockets)
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # Not a pool, whose threads Python waits for on exit.
    thread = threading.Thread(target=copy_context().run, args=(run,), name=peer, daemon=True)
    thread.start()
    try:
        thread.join(min(seconds, threading.TIMEOUT_MAX))
        # Read before the cut, which can make half an answer look like a whole one.
        in_time = outcome.done()
    finally:
        sockets.cut()
    if in_time:
        return outcome.result()
    thread.join(_UNWINDING)
    _stuck.add(thread)
    raise Overdue(seconds)


class _Sockets:
    """Copies of descriptors: TLS takes over the original, and a closed one's number is reused."""

    def __init__(self) -> None:
        self._copies: deque[int] = deque()
        self._is_cut = False
        self._lock = threading.Lock()

    def add(self, opened: socket.socket) -> None:
        with self._lock:
            if self._is_cut:
                raise TimeoutError("the deadline has passed")
            self._copies.append(os.dup(opened.fileno()))
            if len(self._copies) > _MOST_SOCKETS:
                os.close(self._copies.popleft())

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            while self._copies:
                # Closing alone wouldn't wake a thread that is reading.
                with suppress(OSError), socket.socket(fileno=self._copies.pop()) as copy:
                    copy.shutdown(socket.SHUT_RDWR)


_current: ContextVar[_Sockets | None] = ContextVar("sockets", default=None)
_stuck: set[threading.Thread] = set()
"""Without a lock, which a forked worker could inherit while it was held."""


@cache
def _watch_connections() -> None:
    """Python's own event is the one place that httpx, requests and smtplib all pass through."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and (sockets := _current.get()):
            sockets.add(arguments[0])

    sys.addaudithook(note)
