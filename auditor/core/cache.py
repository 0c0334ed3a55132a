"""A local cache of slow results (embeddings, file digests, replies). It is safe to delete."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cache:
    home: Path

    @property
    def _path(self) -> Path:
        return self.home / "cache.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The values of those keys that are present."""
        if not self._path.exists():
            return {}
        with self._open() as db:
            query = "SELECT key, value FROM entries WHERE key = ?"
            return dict(row for key in keys for row in db.execute(query, (key,)))

    def put(self, entries: Mapping[str, bytes]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as db:
            db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
            yield db
