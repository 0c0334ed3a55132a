"""Tells a file that this user may not read from one that is missing, as safetensors doesn't."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE

from auditor.core.errors import InputError


def require_readable(paths: Iterable[str | Path]) -> None:
    """Of files and folders. Any other fault, such as being missing, is left for the reader."""
    for path in paths:
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except PermissionError:
            raise denial(Path(path)) from None
        except (OSError, ValueError):
            continue


def denial(path: Path) -> InputError:
    """Names the file, or else the folder above it that keeps this user out."""
    owner = ""
    for place in (path, *path.parents):
        with suppress(OSError):
            found = place.stat()
            mode = S_IMODE(found.st_mode)
            owner = f" {place} belongs to user {found.st_uid}, with mode {mode:04o}."
            break
    return InputError(
        f"Can't read {path}: permission denied to user {os.geteuid()}.{owner} Run the auditor as "
        "its owner, or have them run `chmod -R a+rX` on the checkpoint and its folder."
    )
