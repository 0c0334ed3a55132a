"""Keeps a checkpoint loadable after its trainer has deleted it."""

import errno
import json
import os
import shutil
import uuid
from pathlib import Path

from auditor.checkpoints import coconut
from auditor.checkpoints.files import ORIGINAL_TIMES, Stamp, loader_files, signature, stamps
from auditor.checkpoints.verification import LARGE_FILE
from auditor.core.keys import content_key

_SPARE = 1 << 30


def pin(folder: Path, destination: Path, *, copy: bool = True) -> bool:
    """Makes `destination` a stand-in for `folder` with the same signature, all at once or not.

    False if a large file can't be linked and `copy` is off. FileNotFoundError if the folder
    changed or went meanwhile. An equal pin already at `destination` is kept, and any other
    is a FileExistsError. A pin is always a folder: for what to load, ask `stand_in`.
    """
    before, paths = stamps(folder), loader_files(folder)
    if not before or before.keys() != paths.keys():
        raise _changed(folder)
    if signature(stand_in(folder, destination)) == content_key(before):
        return True
    draft = destination.with_name(f".{uuid.uuid4().hex}.tmp")
    draft.mkdir(parents=True)
    try:
        for name in before:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
        # A trainer rewrites a file in place when it resumes, and a link would follow.
        copies = {
            name: file
            for name, file in before.items()
            if file.size < LARGE_FILE or not _link(Path(paths[name]), draft / name)
        }
        if not copy and any(file.size >= LARGE_FILE for file in copies.values()):
            return False
        _require_room(folder, draft, sum(file.size for file in copies.values()))
        for name, file in copies.items():
            shutil.copyfile(paths[name], draft / name)
            os.utime(draft / name, ns=(file.modified, file.modified))
        _note_rounded_times(draft, copies)
        if stamps(folder) != before or stamps(stand_in(folder, draft)) != before:
            raise _changed(folder)
        try:
            draft.rename(destination)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            # Another process may have made the same pin first.
            if stamps(stand_in(folder, destination)) != before:
                raise FileExistsError(f"{destination} already holds something else.") from None
        return True
    except OSError as error:
        if error.errno == errno.ESTALE:  # How NFS reports a file that another machine deleted.
            raise _changed(folder) from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def stand_in(original: Path, pinned: Path) -> Path:
    """What to load in place of `original`, which may have gone. A file keeps its name."""
    file = pinned / original.name
    return file if coconut.is_file(file) else pinned


def _changed(folder: Path) -> FileNotFoundError:
    return FileNotFoundError(f"{folder} changed or was deleted before it could be pinned.")


def _link(file: Path, link: Path) -> bool:
    try:
        os.link(os.path.realpath(file), link)
    except FileNotFoundError:
        raise
    except OSError:  # Another filesystem, another owner, or no hard links at all.
        return False
    return True


def _require_room(folder: Path, draft: Path, size: int) -> None:
    # The trainer may share this disk, and its next save must still fit.
    needed = size + (max(size, _SPARE) if size >= LARGE_FILE else size)
    if (free := shutil.disk_usage(draft).free) < needed:
        raise OSError(
            errno.ENOSPC,
            f"Copying {folder} ({size / 1e9:.2f} GB) would leave too little of the "
            f"{free / 1e9:.2f} GB free in {draft.parent}. Free some space, or keep pins on the "
            "checkpoints' filesystem, where they are hard links.",
        )


def _note_rounded_times(draft: Path, copies: dict[str, Stamp]) -> None:
    times = {name: (draft / name).stat().st_mtime_ns for name in copies}
    rounded = {n: (times[n], f.modified) for n, f in copies.items() if times[n] != f.modified}
    if rounded:
        (draft / ORIGINAL_TIMES).write_text(json.dumps(rounded))
