"""The database and the artifact files. Nothing below this layer touches either."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from sqlalchemy import Connection, exc, func, select

from auditor.core.errors import AuditorError, Unavailable, first_line
from auditor.core.settings import Settings
from auditor.store.artifacts import Artifacts
from auditor.store.database import engine_for, upgrade
from auditor.store.home import place_of


class Store:
    def __init__(
        self, settings: Settings, create: bool = True, patience: float = 0, move: bool = False
    ) -> None:
        """Once it is open, a transaction waits `patience` seconds for a server that is down.

        `move` moves the home's artifacts to the bucket, if the settings name one.
        """
        self._patience = patience
        self.settings = settings
        self._engine = engine_for(settings, create)
        try:
            with self._explained(), self._engine.connect() as db:
                upgrade(db.execution_options(migrating=True))
        finally:
            self._engine.dispose()  # No later transaction may get the migration's connection.
        try:
            self.artifacts = Artifacts(place_of(self, move))
        finally:
            self._engine.dispose()  # A worker forks after this.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, brief: bool = False) -> Iterator[Connection]:
        """PostgreSQL ends a `brief` one that stalls, so that a frozen process keeps no lock."""
        with self._explained(), self._connect() as db, db.begin():
            if brief and db.dialect.name == "postgresql":
                limit = round(self.settings.stale_after * 1000)
                limits = {"idle_in_transaction_session_timeout": limit, "lock_timeout": 2 * limit}
                db.execute(select(*(func.set_config(k, str(ms), True) for k, ms in limits.items())))
            yield db

    def _connect(self) -> Connection:
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            with suppress(exc.OperationalError):
                return self._engine.connect()
            time.sleep(min(self.settings.heartbeat, 2))
        return self._engine.connect()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except exc.TimeoutError as error:
            raise Unavailable("Every connection to the database is in use.") from error
        except exc.DBAPIError as error:
            where = self._engine.url.set(query={}).render_as_string(hide_password=True)
            passing = isinstance(error, exc.OperationalError) or error.connection_invalidated
            message = f"Can't use the database {where}: {first_line(error.orig or error)}"
            raise (Unavailable if passing else AuditorError)(message) from error
