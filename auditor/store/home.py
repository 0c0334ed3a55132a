"""Ties a database to one AUDITOR_HOME or one bucket's folder, since its rows name the files there.

Both hold a mark, which is a row in the one and an empty file in the other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from uuid import uuid4

from sqlalchemy import Connection, select

from auditor.core import buckets
from auditor.core.errors import InputError
from auditor.store.database import insert_new
from auditor.store.places import Bucket, Folder
from auditor.store.tables import audits, home

if TYPE_CHECKING:
    from auditor.store import Store

_IN_BUCKET = "bucket-"


def place_of(store: Store, move: bool) -> Folder | Bucket:
    """Where its artifacts are. With `move`, a home's are first moved to AUDITOR_ARTIFACTS."""
    folder, url = Folder(store.settings.home / "artifacts"), store.settings.artifacts_url
    with store.transaction() as db:
        mark, is_used = _mark(db), bool(url and db.scalar(select(audits.c.id).limit(1)))
    if mark.startswith(_IN_BUCKET):
        if not url:
            raise InputError("This database's artifacts are in a bucket. Set AUDITOR_ARTIFACTS.")
        return Bucket(url, f".home-{mark}")
    if not url:
        return folder
    if is_used and not move:
        raise InputError(
            "AUDITOR_ARTIFACTS is set, but this database's artifacts are in a home. To move them, "
            "stop every process and run `auditor migrate` with that AUDITOR_HOME."
        )
    if is_used and store.settings.database_url and not (mark or folder.root.is_dir()):
        raise InputError(f"There is no {folder.root} to move. Is AUDITOR_HOME right?")
    if is_used and mark:
        _require_home(store)
    return _move(store, folder, url)


def require_shared(store: Store) -> None:
    """A worker that looked elsewhere would find no files, and fail every audit that it took."""
    if isinstance(place := store.artifacts.place, Bucket):
        place.require_mark()
    elif store.settings.database_url:
        _require_home(store)


def _require_home(store: Store) -> None:
    folder, fresh = store.settings.home, uuid4().hex
    with store.transaction(brief=True) as db:
        insert_new(db, home, [{"id": 1, "mark": fresh}])
        mark = folder / f".home-{_mark(db)}"
        if mark.name.endswith(fresh):
            folder.mkdir(parents=True, exist_ok=True)
            mark.touch()
    if not mark.exists():
        raise InputError(
            f"AUDITOR_HOME is {folder}, but this database is used with another folder, which every "
            f"process must share. If that one is lost for good, create the empty file {mark}."
        )


def _move(store: Store, folder: Folder, url: str) -> Bucket:
    """It can be interrupted: the database changes over only once every file is in the bucket."""
    with store.transaction(brief=True) as db:
        insert_new(db, home, [{"id": 1, "mark": (fresh := uuid4().hex)}])
        old = _mark(db)
        if old == fresh and folder.root.is_dir():
            (store.settings.home / f".home-{old}").touch()
    # From the old one, so that processes which start together agree on it.
    new = old if old.startswith(_IN_BUCKET) else f"{_IN_BUCKET}{old[:24]}"
    bucket = Bucket(url, f".home-{new}")
    if (present := buckets.entries(url)) and bucket.mark not in present:
        raise InputError(
            f"AUDITOR_ARTIFACTS is {url}, which already holds other files. Give each database an "
            "empty folder of its own."
        )
    buckets.write(f"{url}/{bucket.mark}", b"")
    paths = [path for kind in folder.root.glob("*") for path in folder.files(kind.name)]
    for path in paths:
        bucket.write(path, (folder.root / path).read_bytes())
    with store.transaction(brief=True) as db:
        db.execute(home.update().values(mark=new))
    return bucket


def _mark(db: Connection) -> str:
    return db.scalar(select(home.c.mark)) or ""
