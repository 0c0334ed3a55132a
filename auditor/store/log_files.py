"""Queries on how far each file of a watched log has been read."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from auditor.core.keys import content_key
from auditor.store.tables import log_files


def of_watch(db: Connection, watch_id: int) -> list[dict[str, Any]]:
    return list(db.scalars(select(log_files.c.content).filter_by(watch_id=watch_id)))


def get(db: Connection, watch_id: int, path: str) -> dict[str, Any] | None:
    query = select(log_files.c.content).filter_by(watch_id=watch_id, key=content_key(path))
    content: dict[str, Any] | None = db.scalar(query)
    return content


def put(db: Connection, watch_id: int, path: str, content: Mapping[str, Any]) -> None:
    place = {"watch_id": watch_id, "key": content_key(path)}
    db.execute(log_files.delete().filter_by(**place))
    db.execute(log_files.insert().values(**place, content=content))
