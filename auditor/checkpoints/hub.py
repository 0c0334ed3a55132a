"""Asks the Hub, downloads the needed files of one revision, and explains the Hub's refusals.

Its client has no deadline for a whole call. Ours doesn't follow the client's own timeouts, which
the users of mirrors set to years.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from auditor.checkpoints.layouts import ADAPTER_FILES, names_in
from auditor.checkpoints.verification import ADAPTER_WEIGHTS, MODEL_WEIGHTS, PROJECTION, shard_names
from auditor.core.children import in_child
from auditor.core.deadlines import Overdue, within
from auditor.core.errors import InputError, Unreachable, first_line
from auditor.core.http import ONE_USE, buffered

T = TypeVar("T")

_TIMEOUT = "AUDITOR_HUB_TIMEOUT"
_BYTES_PER_TIMEOUT = 50e6
_WEEK = 7 * 86400
_MOST_PAGES = 1000
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*", "metal/*", "checkpoint-*/*", "runs/*"]
# Everything that the Hub's client accepts matches, so no id can pass for a mere path.
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def is_repository(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name))


def download(source: str, *, weights: bool, code: bool) -> Path:
    """The local folder of `org/name` or `org/name@revision`. Its name is the commit."""
    patterns = _SETTINGS + (["*.py"] if code else [])
    if weights:
        patterns += ["model.safetensors", "*/model.safetensors", ADAPTER_WEIGHTS[0], PROJECTION]
    with explained(source, _not_served(source)):
        folder = _snapshot(source, patterns)
        if weights and (more := _further_weights(folder)):
            _snapshot(f"{source.partition('@')[0]}@{folder.name}", more)
    return folder


def _further_weights(folder: Path) -> list[str]:
    """Patterns for the files that only the settings and the index, now in `folder`, tell of."""
    names = names_in(folder)
    if names & ADAPTER_FILES:
        return [] if ADAPTER_WEIGHTS[0] in names else [ADAPTER_WEIGHTS[1]]
    wanted = [f"*/{name}" for name in ADAPTER_WEIGHTS]
    entry = next((name for name in MODEL_WEIGHTS if name in names), MODEL_WEIGHTS[2])
    if entry.endswith(".json"):
        wanted += map(glob.escape, shard_names(folder / entry))
    elif entry == MODEL_WEIGHTS[2]:
        wanted += [entry, f"*/{entry}"]  # An encoder has layers in subfolders.
    return wanted


def in_time(ask: Callable[[], T]) -> T:
    """Puts one deadline on all the `pages` that `ask` reads."""
    try:
        return within(_patience(), "the Hub", ask)
    except Overdue as error:
        raise TimeoutError(f"{error}; raise {_TIMEOUT} to wait longer") from None


def pages(route: str, query: str = "") -> Iterator[Any]:
    # HfApi's own methods would leave connections in a pool, and read a body of any length.
    from huggingface_hub import constants, get_session, hf_raise_for_status
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    address, headers = f"{constants.ENDPOINT}/api/models/{route}", build_hf_headers() | ONE_USE
    for _ in range(_MOST_PAGES):
        url = f"{address}?{query}" if query else address
        with get_session().stream("GET", url, headers=headers, timeout=_patience()) as streamed:
            response = buffered(streamed)
        hf_raise_for_status(response)
        yield response.json()
        if not (following := response.links.get("next", {}).get("url")):
            return
        query = urlsplit(following).query  # The token goes to no other host.


@contextmanager
def explained(source: str, failure: str) -> Iterator[None]:
    """Turns the Hub's refusals into advice, and anything else into `failure` with its cause."""
    from huggingface_hub import errors

    repo, _, revision = source.partition("@")
    try:
        yield
    except errors.HFValidationError:
        raise InputError(f'Model "{source}" not found: no such folder, nor a Hub id.') from None
    except errors.RevisionNotFoundError:
        revision = revision or "main"
        raise InputError(f'Revision "{revision}" of {repo} was not found on the Hub.') from None
    except errors.GatedRepoError:
        raise InputError(
            f'Model "{repo}" is gated. Ask for access on the Hub, then run `hf auth login`.'
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f'Model "{source}" not found: no such folder, and no such Hub repository. '
            "If it is private, run `hf auth login`."
        ) from None
    except InputError:
        raise
    except Exception as error:  # Network errors belong to whichever HTTP client the Hub uses.
        raise Unreachable(f"{failure} ({first_line(error.__cause__ or error)}).") from error


def _snapshot(source: str, patterns: list[str]) -> Path:
    """From the cache if that is up to date, or if the Hub can't say whether it is."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    repo, _, revision = source.partition("@")
    revision = revision or "main"
    cached, is_whole = None, False
    with suppress(errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError):
        wanted: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": _OTHER_FORMATS}
        cached = Path(snapshot_download(repo, revision=revision, local_files_only=True, **wanted))
        # Only with the commit's list of files has the client checked that none is missing.
        is_whole = bool(get_cached_repo_tree(repo, revision=revision))

    def outstanding() -> int | None:
        commit = revision
        if not _COMMIT.fullmatch(revision):
            commit = next(pages(f"{repo}/revision/{quote(revision, safe='')}"))["sha"]
        if cached and is_whole and cached.name == commit:
            return None
        return _size(repo, commit, patterns)

    try:
        size = in_time(outstanding)
    except Exception as error:
        if not cached or isinstance(error, errors.RevisionNotFoundError | InputError):
            raise
        return cached
    return cached if cached and size is None else _transfer(source, patterns, size or 0)


def _size(repo: str, commit: str, patterns: list[str]) -> int:
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    listing = pages(f"{repo}/tree/{commit}", "recursive=true")
    sizes = {entry["path"]: entry.get("size", 0) for page in listing for entry in page}
    names = filter_repo_objects(sizes, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS)
    return sum(sizes[name] for name in names)


def _transfer(source: str, patterns: list[str], size: int) -> Path:
    """In a child process: the client downloads on threads of its own, and in native code."""
    from huggingface_hub import constants
    from huggingface_hub.utils import are_progress_bars_disabled  # type: ignore[attr-defined]

    seconds = round(min(_patience() * (1 + size / _BYTES_PER_TIMEOUT), _WEEK), 1)
    env = {**os.environ, "HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    if are_progress_bars_disabled():
        env["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    try:
        return in_child(seconds, partial(_fetch, source, patterns), env)
    except Overdue as error:
        raise Unreachable(
            f'Downloading "{source}" ({size / 1e6:,.0f} MB) from the Hub {error}. Check the '
            f"network, or raise {_TIMEOUT}, the seconds allowed for each "
            f"{_BYTES_PER_TIMEOUT / 1e6:g} MB. The files that arrived whole are kept."
        ) from None
    finally:
        _drop_partial_files(source.partition("@")[0])


def _fetch(source: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    repo, _, revision = source.partition("@")
    with explained(source, _not_served(source)):
        folder = snapshot_download(
            repo, revision=revision or None, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS
        )
    return Path(folder)


def _drop_partial_files(repo: str) -> None:
    """The client never resumes one, so each killed download would leave gigabytes behind."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name
    from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

    cache = Path(constants.HF_HUB_CACHE).expanduser()
    name = repo_folder_name(repo_id=repo, repo_type="model")
    for file in (cache / name / "blobs").glob("*.incomplete"):
        lock = cache / ".locks" / name / f"{file.name.partition('.')[0]}.lock"
        # If the lock is held, another process is downloading that file.
        with suppress(OSError), WeakFileLock(lock, timeout=0.1):
            file.unlink()


def _patience() -> float:
    text = os.environ.get(_TIMEOUT, "").strip() or "60"
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), _WEEK)
    raise InputError(f'{_TIMEOUT} should be a number above 0, not "{text}".')


def _not_served(source: str) -> str:
    return f'Model "{source}" not found: no such folder, and the Hub did not serve it'
