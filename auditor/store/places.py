"""The two places in which artifacts can be kept: a folder, or a folder of a bucket."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import NamedTuple
from uuid import uuid4

from auditor.core import buckets
from auditor.core.errors import InputError, Unavailable, Unreachable


class Stat(NamedTuple):
    st_size: int
    st_mtime: float


@dataclass(frozen=True)
class Folder:
    root: Path

    def write(self, path: str, content: bytes) -> None:
        """All at once. A draft that a crash leaves is pruned, like any file that no row names."""
        draft = (self.root / path).with_stem(uuid4().hex)
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.root / path)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        yield self.root / path

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def files(self, kind: str) -> dict[str, Stat]:
        found = {}
        for file in (self.root / kind).glob("*.safetensors"):
            with suppress(FileNotFoundError):  # Another process may be pruning too.
                stat = file.stat()
                found[f"{kind}/{file.name}"] = Stat(stat.st_size, stat.st_mtime)
        return found

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)


@dataclass(frozen=True)
class Bucket:
    root: str
    mark: str
    """The name of a file that says which database the folder belongs to."""
    _is_marked: Event = field(default_factory=Event, compare=False)

    def write(self, path: str, content: bytes) -> None:
        with self._reached():
            buckets.write(f"{self.root}/{path}", content)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        """A temporary copy. Whoever opens it can read on, and frees its disk by closing it."""
        url = f"{self.root}/{path}"
        with tempfile.NamedTemporaryFile() as copy:
            try:
                with self._reached():
                    buckets.fetch([(url, Path(copy.name), 0, buckets.size(url))])
            except FileNotFoundError:
                raise
            except OSError as error:  # It is this machine's disk that failed, and nothing is lost.
                raise Unavailable(f"Can't copy {url} to {copy.name}: {error}") from error
            yield Path(copy.name)

    def exists(self, path: str) -> bool:
        with self._reached():
            return buckets.exists(f"{self.root}/{path}")

    def files(self, kind: str) -> dict[str, Stat]:
        with self._reached():
            found = buckets.entries(f"{self.root}/{kind}")
        return {f"{kind}/{name}": Stat(one.size, one.modified) for name, one in found.items()}

    def delete(self, path: str) -> None:
        with self._reached():
            buckets.delete(f"{self.root}/{path}")

    def require_mark(self) -> None:
        """In the wrong folder, every file would seem to be lost."""
        if not (self._is_marked.is_set() or buckets.exists(f"{self.root}/{self.mark}")):
            raise InputError(
                f"AUDITOR_ARTIFACTS is {self.root}, but this database is used with another folder. "
                f"If that one is lost for good, create the empty object {self.root}/{self.mark}."
            )
        self._is_marked.set()

    @contextmanager
    def _reached(self) -> Iterator[None]:
        """As when the database is down, the work is tried again, and no file is taken for lost."""
        try:
            self.require_mark()
            yield
        except Unreachable as error:
            raise Unavailable(str(error)) from None
