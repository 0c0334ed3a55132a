"""Which folders, buckets and Hub repositories a request to the service may name."""

import os
from dataclasses import dataclass
from pathlib import Path

from auditor.checkpoints.files import loader_files
from auditor.checkpoints.hub import is_repository
from auditor.core import buckets
from auditor.core.config import local_path
from auditor.core.errors import InputError

_LONGEST_PATH = 4095
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Allowed:
    roots: tuple[str, ...] = ()
    """Resolved absolute folders, and URLs of folders in object storage."""
    hub: tuple[str, ...] = ()
    """Owners (`org` or `org/`) and repositories (`org/name`)."""

    def check(self, source: str) -> None:
        """Refuses a model in the same words whether or not it exists, so as to reveal nothing."""
        if not self._admits(source):
            # An adapter's base is given its revision only if no such folder exists.
            name = source.partition("@")[0][:200]
            raise InputError(
                f"{name!r} is not allowed. A URL, a folder and whatever its files link to must "
                "be under AUDITOR_ALLOWED_ROOTS, and a Hub id must match AUDITOR_ALLOWED_HUB."
            )

    def check_file(self, path: str) -> None:
        if not (_is_well_formed(path) and self._holds(local_path(path))):
            raise InputError(
                f"{path[:200]!r} is not allowed. A file must be under AUDITOR_ALLOWED_ROOTS."
            )

    def _admits(self, source: str) -> bool:
        if not _is_well_formed(source):
            return False
        if buckets.is_url(source):
            url = f"{buckets.checked(source)}/"
            return any(url.startswith(f"{root}/") for root in self.roots)
        path = local_path(source)
        repository, _, revision = source.partition("@")
        if is_repository(repository) and not os.path.exists(path):  # noqa: PTH110 (never raises)
            # The Hub's client makes a path in its cache from the revision.
            return ".." not in revision and revision[:1] != "/" and self._lists(repository)
        if not self._holds(path):
            return False
        files = loader_files(Path(os.path.realpath(path)))
        return all(map(self._holds, files.values()))

    def _holds(self, path: str | Path) -> bool:
        # A path that left the roots and came back would open only if what it passed exists.
        parts = Path(path).parts
        turns = [n for n in range(1, len(parts)) if parts[n] == ".." != parts[n - 1]]
        return all(self._ends_inside(Path(*parts[:n])) for n in (*turns, len(parts)))

    def _ends_inside(self, path: Path) -> bool:
        try:
            real = Path(os.path.realpath(path))
            # At a loop, realpath gives up and tidies the rest as text, links and all.
            settled = os.path.realpath(real) == str(real)
        except (OSError, RecursionError):
            return False
        return settled and any(real.is_relative_to(root) for root in self.roots)

    def _lists(self, repository: str) -> bool:
        name = f"{repository.lower()}/"  # The Hub ignores case.
        return any(name.startswith(f"{prefix.lower().rstrip('/')}/") for prefix in self.hub)


def _is_well_formed(path: str) -> bool:
    try:
        raw = path.encode()
    except UnicodeError:
        return False
    fits = 0 < len(raw) <= _LONGEST_PATH and max(map(len, raw.split(b"/"))) <= _LONGEST_NAME
    return fits and b"\0" not in raw
