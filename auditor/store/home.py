"""Ties a database to one AUDITOR_HOME, since its rows name the pins and artifacts there."""

from uuid import uuid4

from sqlalchemy import select

from auditor.core.errors import InputError
from auditor.store import Store
from auditor.store.database import insert_new
from auditor.store.tables import home


def require_shared(store: Store) -> None:
    """A worker with another home would find no pin, and fail every audit that it took."""
    if not store.settings.database_url:
        return
    folder, fresh = store.settings.home, uuid4().hex
    with store.transaction(brief=True) as db:
        insert_new(db, home, [{"id": 1, "mark": fresh}])
        mark = folder / f".home-{db.scalar(select(home.c.mark))}"
        if mark.name.endswith(fresh):
            folder.mkdir(parents=True, exist_ok=True)
            mark.touch()
    if not mark.exists():
        raise InputError(
            f"AUDITOR_HOME is {folder}, but this database is used with another folder, which every "
            f"process must share. If that one is lost for good, create the empty file {mark}."
        )
