"""Opens SQLite or PostgreSQL, and brings its schema up to date."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic_core import from_json
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite

from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.store.tables import Time

_MIGRATION_LOCK = 0x636F74


def now(db: Connection) -> datetime:
    """The database's time: workers' clocks may disagree. SQLite is on this host."""
    if db.dialect.name != "postgresql":
        return datetime.now(UTC)
    return db.execute(select(func.clock_timestamp(type_=Time))).scalar_one()


def insert_new(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts the rows whose unique keys aren't there yet."""
    if rows:
        insert = postgresql.insert if db.dialect.name == "postgresql" else sqlite.insert
        db.execute(insert(table).on_conflict_do_nothing(), rows)


def alembic_config(db: Connection | None) -> Config:
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(files("auditor.migrations")).replace("%", "%%"))
    return config


def engine_for(settings: Settings, create: bool) -> Engine:
    if settings.database_url is None:
        path = settings.home / "auditor.sqlite"
        if not create and not path.exists():
            raise InputError(f"Nothing is stored in {settings.home}. Is AUDITOR_HOME right?")
        settings.home.mkdir(parents=True, exist_ok=True)
        url = URL.create("sqlite", database=str(path))
    else:
        try:
            url = make_url(settings.database_url)
        except (exc.ArgumentError, ValueError):
            url = URL.create("unreadable")
    if "@" in (url.host or "") + (url.database or "") and url.get_backend_name() != "sqlite":
        raise InputError("AUDITOR_DATABASE_URL is malformed. Percent-encode its password.")
    if url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg")
        # Without keepalives, a query to a machine that has died would wait for hours.
        limits = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 5}
        return create_engine(url, pool_pre_ping=True, connect_args=limits, json_deserializer=_parse)
    if url.get_backend_name() != "sqlite":
        raise InputError("AUDITOR_DATABASE_URL should be postgresql://USER@HOST/DATABASE.")
    engine = create_engine(url, connect_args={"timeout": 60}, json_deserializer=_parse)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(db: Connection) -> None:
        if db.get_execution_options().get("migrating"):
            db.exec_driver_sql("PRAGMA foreign_keys = OFF")  # A table is altered by rebuilding it.
        # A transaction that starts as a reader fails, without waiting, if it later has to write.
        db.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def _parse(stored: str | bytes) -> object:
    try:
        return from_json(stored)  # Several times faster, and parsing is most of reading a run.
    except ValueError:  # It refuses a lone surrogate, which a file's name can hold.
        return json.loads(stored)


def upgrade(db: Connection) -> None:
    if db.dialect.name == "postgresql":
        db.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
    current = MigrationContext.configure(db).get_current_revision()
    head, known = _revisions()
    if current is not None and current not in known:
        raise InputError(
            f"The database has schema {current}, and this version knows only up to {head}. "
            "Upgrade cot-auditor, or use another database."
        )
    if current != head:
        command.upgrade(alembic_config(db), "head")
    db.commit()


@cache
def _revisions() -> tuple[str | None, set[str]]:
    """The newest, and all of them. Alembic runs every migration's file to find out."""
    scripts = ScriptDirectory.from_config(alembic_config(None))
    return scripts.get_current_head(), {script.revision for script in scripts.walk_revisions()}
