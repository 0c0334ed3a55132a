"""Spares the suite work that no test is about."""

import gc
import shutil
import sqlite3
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import pytest
import typer.testing
from sqlalchemy import Engine, event

from auditor.core.collector import collect_rarely
from auditor.core.settings import Settings
from auditor.store import Store


class _Statements(dict):
    """Compiled SQL by the kind of database. Each new store would otherwise compile its own."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def pytest_configure():
    collect_rarely()
    statements = _Statements()
    event.listen(
        Engine, "engine_connect", lambda db: db.execution_options(compiled_cache=statements)
    )
    typer.testing._get_command = cache(typer.testing._get_command)


def pytest_collection_finish():
    gc.freeze()
    # Each audit asks whether anything is frozen, and Python would count millions of objects.
    gc.get_freeze_count = lambda: 1


def pytest_runtest_logfinish():
    """What outlives a test is mostly modules, which every later collection would walk again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    home = tmp_path_factory.mktemp("migrated")
    Store(Settings(home)).close()
    return home / "auditor.sqlite"


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    """The name of a database to copy."""
    Store(Settings(tmp_path_factory.mktemp("migrated"), postgres.database("migrated"))).close()
    return "migrated"


@pytest.fixture(autouse=True)
def _quick_sqlite(request, monkeypatch, migrated_sqlite):
    """In this process, a new store is a copy of a migrated one, and no commit waits for a disk."""
    connect, is_copied = sqlite3.connect, not request.node.get_closest_marker("unmigrated")

    def quickly(database, *arguments, **settings):
        path = Path(database)
        if is_copied and path.name == migrated_sqlite.name and not path.exists():
            copy = shutil.copy(migrated_sqlite, migrated_sqlite.with_stem(uuid4().hex))
            with suppress(FileExistsError):  # Linked, so that no other thread sees half a copy.
                path.hardlink_to(copy)
        connection = connect(database, *arguments, **settings)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", quickly)
