"""Object storage, through fsspec: which URLs are taken, a deadline on each call, and safe errors.

Credentials are the library's affair. No URL may hold one, and the library's own messages, which can
quote them, are never passed on.
"""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from auditor.core.errors import InputError, Unreachable

PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}

_TIMEOUT = "AUDITOR_STORAGE_TIMEOUT"
_PART = 32 << 20
_THREADS = 8
_URL = re.compile(r"[A-Za-z][\w+.-]*(::.*)?://")
_PLAIN = re.compile(rf"({'|'.join(PACKAGES)})://[A-Za-z0-9][\w.-]*(/[^/?#]+)*", re.ASCII)
_LONGEST_URL = 1024
_LONGEST_NAME = 255


class Entry(NamedTuple):
    size: int
    modified: float
    """Seconds, by the server's clock."""
    version: str
    """Changes when the content does."""


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def checked(url: str) -> str:
    """As it is stored. A refusal doesn't quote it, since it may hold a password or a signature."""
    url = url.rstrip("/")
    is_plain = len(url) <= _LONGEST_URL and _PLAIN.fullmatch(url) and "::" not in url
    if not (is_plain and is_path(url.partition("://")[2])):
        raise InputError(
            "A URL must be like s3://bucket/folder (or gs://, az://), with no password, query or "
            '"..". Credentials and the endpoint come from the environment.'
        )
    return url


def is_path(key: str) -> bool:
    """Whether a file in a folder could have it. A key can be any text."""
    names = key.split("/")
    if not (key.isprintable() and {"", ".", ".."}.isdisjoint(names)):
        return False
    return all(len(name.encode()) <= _LONGEST_NAME for name in names)


def entries(url: str) -> dict[str, Entry]:
    """Every object at any depth, by its path below `url`. A missing bucket is an error."""
    top = f"{url.partition('://')[2]}/"
    try:
        listed = _call("find", url, detail=True)
    except FileNotFoundError:
        raise InputError(f"Can't list {url}: there is no such bucket.") from None
    found = {}
    for path, about in listed.items():
        if path.startswith(top) and is_path(name := path.removeprefix(top)):
            time = about.get("LastModified") or about.get("mtime") or about.get("last_modified")
            seconds = time.timestamp() if isinstance(time, datetime) else float(time)
            version = about.get("ETag") or about.get("etag") or seconds
            found[name] = Entry(about["size"], seconds, str(version))
    # Some tools mark a folder with an object of the same name.
    folders = {name[: slash.start()] for name in found for slash in re.finditer("/", name)}
    return {name: entry for name, entry in found.items() if name not in folders}


def exists(url: str) -> bool:
    try:
        return bool(_call("info", url)["type"] == "file")  # fsspec's `exists` hides an outage.
    except FileNotFoundError:
        return False


def write(url: str, content: bytes) -> None:
    """The object appears whole or not at all."""
    try:
        _call("pipe_file", url, content, parts=1 + len(content) // _PART)
    except FileNotFoundError:
        raise InputError(f"Can't write {url}: there is no such bucket.") from None


def delete(url: str) -> None:
    with suppress(FileNotFoundError):
        _call("rm_file", url)


def size(url: str) -> int:
    return int(_call("info", url)["size"])


def fetch(wanted: Iterable[tuple[str, Path, int, int]]) -> None:
    """Copies each (url, file, start, end) to the same place in a file that exists.

    FileNotFoundError if an object has gone, or is shorter than that.
    """

    def copy(url: str, file: Path, start: int, end: int) -> None:
        content = _call("cat_file", url, start=start, end=end)
        if len(content) != end - start:
            raise FileNotFoundError(f"{url} changed while it was read.")
        with file.open("r+b") as stream:
            stream.seek(start)
            stream.write(content)

    threads = ThreadPoolExecutor(_THREADS)
    try:
        parts = [
            threads.submit(copy, url, file, place, min(place + _PART, end))
            for url, file, start, end in wanted
            for place in range(start, end, _PART)
        ]
        for part in parts:
            part.result()
    finally:
        threads.shutdown(cancel_futures=True)


def _call(method: str, url: str, *args: object, parts: int = 1, **options: object) -> Any:
    from fsspec.asyn import sync

    protocol, seconds = url.partition("://")[0], _patience() * parts
    try:
        system = _system(protocol, os.getpid())
        call = getattr(system, f"_{method}")
        return sync(system.loop, call, url, *args, timeout=seconds, **options)
    except ImportError:
        raise InputError(f"{protocol}:// needs `pip install {PACKAGES[protocol]}`.") from None
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no {url}.") from None
    except PermissionError as error:
        cause = f"access was denied ({_kind(error)}). Check the credentials in the environment"
    except TimeoutError:
        cause = f"no answer in {seconds:g} s. Check the endpoint, or raise {_TIMEOUT}"
    except Exception as error:  # Each store's library has its own classes.
        cause = f"{_kind(error)}. Check the endpoint and credentials in the environment"
    raise Unreachable(f"Can't reach {url}: {cause}.")


@cache
def _system(protocol: str, process: int) -> Any:
    """A forked worker can't use its parent's. A cached listing would hide new checkpoints."""
    import fsspec

    return fsspec.filesystem(protocol, use_listings_cache=False, skip_instance_cache=True)


def _kind(error: BaseException) -> str:
    """The server's code for it, or else its class."""
    cause = error.__cause__ or error
    with suppress(AttributeError, KeyError, TypeError):
        if (code := str(cause.response["Error"]["Code"])).isalnum():  # type: ignore[attr-defined]
            return code[:40]
    return type(cause).__name__


def _patience() -> float:
    text = os.environ.get(_TIMEOUT, "").strip() or "120"
    with suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise InputError(f'{_TIMEOUT} should be from 0 to 86,400 seconds, not "{text}".')
