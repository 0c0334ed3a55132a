"""Whether there is room under AUDITOR_HOME."""

import os

from auditor.core.errors import AuditorError
from auditor.core.settings import Settings

_ENOUGH_BYTES = 16 * 2**20
_ENOUGH_SHARE = 0.02
"""Either will do. A write that fails is undone, so a full disk seldom has nothing free."""


def shortage(settings: Settings) -> str | None:
    """Writes nothing, so any reader can ask. A filesystem that gives no size is never full."""
    try:
        disk = os.statvfs(settings.home)
    except OSError:
        return None
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    if free >= min(_ENOUGH_BYTES, _ENOUGH_SHARE * size) and (disk.f_favail or not disk.f_files):
        return None
    return f"The disk that holds {settings.home} is full. Free some space, and audits will go on."


def free(settings: Settings) -> int | None:
    """The bytes that artifacts have room for. None in a bucket, or on a disk that gives no size."""
    nearest = next(place for place in (settings.home, *settings.home.parents) if place.exists())
    disk = os.statvfs(nearest)
    return None if settings.artifacts_url or not disk.f_blocks else disk.f_bavail * disk.f_frsize


def require_room(settings: Settings) -> None:
    if full := shortage(settings):
        raise AuditorError(full)
