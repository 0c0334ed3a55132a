"""Tells whether the command that is doing an audit in its own process is still alive.

It holds a lock that its death releases: on a file beside a SQLite database, or in a session of
PostgreSQL's. Unlike a heartbeat, that tells at once, and takes no busy or paused command for dead.
Both taking and testing it are done under the run's lock.
"""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self

from sqlalchemy import Connection, Integer, cast, exc, func, select

_COMMANDS = 0x636D64
"""Sets these apart from other advisory locks."""
_KEEPALIVES = {"idle": 30, "interval": 5, "count": 6}
"""Or the server would take hours to notice that a command's machine has gone."""


class Presence:
    """One command's hold on one audit. Several commands may hold the same audit."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._session: Connection | None = None
        self._file: IO[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def take(self, db: Connection, audit_id: int) -> None:
        self._stack.close()
        if db.dialect.name == "postgresql":
            session = self._session = self._stack.enter_context(db.engine.connect())
            self._stack.callback(session.invalidate)  # Back in the pool, it would keep the lock.
            limits = (
                func.set_config(f"tcp_keepalives_{name}", str(value), False)
                for name, value in _KEEPALIVES.items()
            )
            lock = func.pg_advisory_lock_shared(_COMMANDS, cast(audit_id, Integer))
            session.execute(select(*limits, lock))
            session.commit()
            return
        (path := _path(db, audit_id)).parent.mkdir(exist_ok=True)
        self._file = self._stack.enter_context(path.open("a+"))
        self._stack.callback(path.unlink, missing_ok=True)
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def has_lapsed(self) -> bool:
        """As when the server restarts. Others may then have taken this command for dead."""
        if self._file:
            return os.fstat(self._file.fileno()).st_nlink == 0
        if self._session is None:
            return False
        try:
            with self._session.begin():
                self._session.execute(select(1))
        except exc.DBAPIError:
            return True
        return False


def is_held(db: Connection, audit_id: int) -> bool:
    if db.dialect.name == "postgresql":
        lock = func.pg_try_advisory_xact_lock(_COMMANDS, cast(audit_id, Integer))
        return not db.scalar(select(lock))
    path = _path(db, audit_id)
    try:
        with path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # Another user's can't be tested.
        return True
    except FileNotFoundError:
        return False
    path.unlink(missing_ok=True)
    return False


def _path(db: Connection, audit_id: int) -> Path:
    return Path(f"{db.engine.url.database}-commands", str(audit_id))
