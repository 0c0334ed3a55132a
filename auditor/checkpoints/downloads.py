"""This machine's copies of checkpoints in object storage. Each is named by its signature.

A process locks those that it is reading, and any other may be deleted to make room.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from auditor.checkpoints import uploads
from auditor.checkpoints.outlines import make_sparse
from auditor.checkpoints.uploads import Upload
from auditor.core import buckets
from auditor.core.cache import Cache
from auditor.core.errors import InputError, Unreachable

_MOST_IDLE = 2
"""So that an adapter's base and a judge stay from one step to the next."""
_IDLE_SECONDS = 24 * 3600
_SPARE = 1 << 30
_SETTINGS = "settings-"
_FILES = "files"
_SHARED = "shared"
"""Marks one that was asked for by its URL alone, as a base or a judge is by many audits."""

_held: ContextVar[ExitStack | None] = ContextVar("held", default=None)


class Overwritten(InputError):
    """The objects are no longer those that were submitted."""


@contextmanager
def holding() -> Iterator[None]:
    """Nothing that is fetched inside this is deleted before it ends."""
    with ExitStack() as locks:
        locks.callback(_held.reset, _held.set(locks))
        yield


def folder_of(cache: Cache, signature: str) -> Path:
    """It exists only once it is whole."""
    return _root(cache) / signature / _FILES


def fetch(url: str, cache: Cache, weights: bool = True, signature: str | None = None) -> Path:
    """Given the `signature` that it must have, a copy that is here needs no request."""
    upload = None
    if signature is None:
        upload = uploads.find(url, weights)
    name = signature or f"{'' if weights else _SETTINGS}{upload and upload.signature}"
    folder = folder_of(cache, name)
    with ExitStack() as own:
        (_held.get() or own).enter_context(_locked(folder.parent, fcntl.LOCK_SH))
        os.utime(folder.parent)
        if signature is None:
            folder.with_name(_SHARED).touch()
        if folder.exists():
            return folder
        # Workers on one machine wait for the first, whose every request has a deadline.
        with _locked(folder.with_name("turn"), fcntl.LOCK_EX):
            if not folder.exists():
                upload = upload or uploads.find(url, weights)
                if signature not in (None, upload.signature):
                    raise Overwritten(f"{url} was rewritten before its audit was done.")
                _download(url, upload, weights, folder)
    return folder


def names(cache: Cache) -> list[str]:
    return [place.name for place in _places(_root(cache))]


def free(cache: Cache, spent: Collection[str] = (), awaited: Collection[str] = ()) -> None:
    """Those `spent` and not shared, and those that nothing has read for a day unless `awaited`."""
    for place in _places(_root(cache)):
        is_old = _last_used(place) < time.time() - _IDLE_SECONDS and place.name not in awaited
        if is_old or (place.name in spent and not (place / _SHARED).exists()):
            _delete_if_idle(place)


def _download(url: str, upload: Upload, weights: bool, folder: Path) -> None:
    draft, parts = folder.with_name("draft"), upload.parts
    shutil.rmtree(draft, ignore_errors=True)
    if weights:
        _make_room(url, folder.parent, sum(b - a for p in parts.values() for a, b in p.spans))
    try:
        draft.mkdir()
        for name, part in parts.items():
            make_sparse(draft / name, part.size)
        with suppress(FileNotFoundError):
            buckets.fetch((p.url, draft / n, *span) for n, p in parts.items() for span in p.spans)
            if uploads.find(url, weights).signature == upload.signature:
                for name in parts:  # After a power cut, a hole would pass for weights of zero.
                    with (draft / name).open("rb") as stream:
                        os.fsync(stream.fileno())
                draft.rename(folder)
                return
        raise Unreachable(f"{url} changed while it was being downloaded. Try again.")
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _make_room(url: str, own: Path, size: int) -> None:
    def has_room() -> bool:
        return shutil.disk_usage(own).free >= size + min(size, _SPARE)

    others = [p for p in _places(own.parent) if p != own and not p.name.startswith(_SETTINGS)]
    for rank, place in reversed(list(enumerate(others))):
        if rank >= _MOST_IDLE or not has_room():
            _delete_if_idle(place)
    if not has_room():
        raise InputError(
            f"{url} needs {size / 1e9:.2f} GB, and {own.parent} has only "
            f"{shutil.disk_usage(own).free / 1e9:.2f} GB free. Free some space, or set "
            "AUDITOR_CACHE to a folder on a larger disk."
        )


def _delete_if_idle(place: Path) -> None:
    with suppress(BlockingIOError), _locked(place, fcntl.LOCK_EX | fcntl.LOCK_NB):
        with suppress(FileNotFoundError):  # Half of one must never be taken for the whole.
            (place / _FILES).rename(place / "spent")
        shutil.rmtree(place / "spent", ignore_errors=True)
        shutil.rmtree(place, ignore_errors=True)


@contextmanager
def _locked(place: Path, how: int) -> Iterator[None]:
    lock = place / "lock"
    while True:
        with ExitStack() as stack:
            try:
                place.mkdir(parents=True, exist_ok=True)
                fcntl.flock(file := stack.enter_context(lock.open("a+")), how)
                is_current = os.path.samestat(os.fstat(file.fileno()), lock.stat())
            except FileNotFoundError:
                continue
            if is_current:  # Or else it was deleted while this waited.
                yield
                return


def _places(root: Path) -> list[Path]:
    """The last to be used comes first."""
    return sorted(root.glob("*"), key=_last_used, reverse=True)


def _last_used(place: Path) -> float:
    try:
        return place.stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _root(cache: Cache) -> Path:
    return cache.home / "downloads"
