"""Spares the suite work that no test is about."""

import gc
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest

from auditor.settings import Settings
from auditor.store import Store

SLOWEST = ("demo_and_faults", "battery", "audit", "monitors", "compose", "web", "faults", "pairs")
SLOWEST += ("docs", "alerting", "latent_audits", "commands", "packaging", "any_order", "watch")
SLOWEST += ("submitting", "runner", "opening", "engine", "browser", "coconut_files", "reports")
"""These files start first, so that no process is left with one after the others have finished."""


def pytest_configure(config):
    config.addinivalue_line("markers", "unmigrated: the test's databases start with no schema")
    config.option.loadscopereorder = False  # Or xdist starts the files with the fewest tests last.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()
    # Each audit asks whether anything is frozen, and Python would count millions of objects.
    gc.get_freeze_count = lambda: 1


def pytest_collection_modifyitems(items):
    rank = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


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
