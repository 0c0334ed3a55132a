"""Keeps each waiting checkpoint's weights under AUDITOR_HOME, and frees them afterwards.

One in a bucket waits where it is, and each machine that works on it keeps a download.
"""

import logging
import shutil
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from uuid import uuid4

from auditor.checkpoints import downloads
from auditor.checkpoints.files import signature
from auditor.checkpoints.pins import pin, stand_in
from auditor.core import buckets
from auditor.store import Store, audits, home
from auditor.store.audits import Audit
from auditor.store.database import now

log = logging.getLogger(__name__)

_KEPT = timedelta(days=1)
_KEPT_ELSEWHERE = timedelta(hours=1)
_MOST_KEPT = 5
"""Were all kept, one wrong setting could fill the disk that training writes to."""


def take(store: Store, source: str, files: str | None, copy: bool = True) -> str | None:
    """The pin's name, or None if the audit must read the source where it is.

    FileNotFoundError if the source no longer has the signature `files`.
    """
    if not (files and Path(source).is_absolute()):
        return None  # It is in a bucket, on the Hub, or served.
    if store.settings.artifacts_url:
        free_orphans(store)  # A trainer's machine may run nothing else that would.
    else:
        home.require_shared(store)
    name = uuid4().hex
    try:
        if not pin(Path(source), _folder(store) / name, copy=copy):
            return None
    except FileNotFoundError:
        raise
    except OSError as error:
        log.warning("%s is not pinned, and could be deleted before its audit. %s", source, error)
        return None
    if signature(stand_in(Path(source), _folder(store) / name)) != files:
        discard(store, name)
        raise FileNotFoundError(f"{source} changed before it could be pinned.")
    return name


def weights(store: Store, audit: Audit) -> str:
    """What this machine loads. A download is there only after `fetch`."""
    if audit.signature and buckets.is_url(audit.source):
        return str(downloads.folder_of(store.settings.cache, audit.signature))
    # With artifacts in a bucket, each machine may have its own home.
    if not audit.pin or (
        store.settings.artifacts_url and not (_folder(store) / audit.pin).exists()
    ):
        return audit.source
    return str(stand_in(Path(audit.source), _folder(store) / audit.pin))


def fetch(store: Store, audit: Audit) -> None:
    if audit.signature and buckets.is_url(audit.source):
        downloads.fetch(audit.source, store.settings.cache, signature=audit.signature)


def discard(store: Store, name: str | None) -> None:
    if name:
        shutil.rmtree(_folder(store) / name, ignore_errors=True)


def is_intact(store: Store, audit: Audit) -> bool:
    """A restore leaves pins out, and a hard link follows a file that is rewritten in place."""
    return bool(audit.pin) and signature(Path(weights(store, audit))) == audit.signature


def free(store: Store) -> None:
    """Those of audits that have ended. Some that stopped keep theirs for a day, for `retry`."""
    with store.transaction() as db:
        ended, cutoff = audits.ended_with_pins(db), now(db) - _KEPT
    kept = _worth_keeping(ended, cutoff)
    for audit in (audit for audit in ended if audit.id not in kept):
        with store.transaction(brief=True) as db:
            if (current := audits.locked(db, audit.id)) != audit:  # It has been retried since.
                continue
            audits.update(db, audit.id, pin=None)
        discard(store, current.pin)
    _free_downloads(store)


def _free_downloads(store: Store) -> None:
    if not (names := downloads.names(store.settings.cache)):
        return
    with store.transaction() as db:
        states = audits.states_by_signature(db, names)
    awaited = {name for name, state in states if state in audits.OPEN}
    spent = {name for name, state in states if state not in audits.STOPPED} - awaited
    downloads.free(store.settings.cache, spent, awaited)


def free_orphans(store: Store) -> None:
    """Those left by a process that died between making or freeing a pin and recording that.

    Where homes aren't shared, also those whose audits another machine ended.
    """

    def is_old(path: Path) -> bool:
        is_whole = store.settings.artifacts_url and not path.name.startswith(".")
        age = timedelta(seconds=time.time() - path.stat().st_mtime)
        return age > (_KEPT_ELSEWHERE if is_whole else _KEPT)

    old = [path.name for path in _folder(store).glob("*") if is_old(path)]
    with store.transaction() as db:
        orphans = set(old) - audits.pins(db) if old else ()
    for name in orphans:
        discard(store, name)


def _worth_keeping(ended: Sequence[Audit], cutoff: datetime) -> set[int]:
    """Of each run, the last to fail, the last to be cancelled, and the one nearest its start."""
    recent = [a for a in ended if a.state in audits.STOPPED and (a.finished_at or cutoff) > cutoff]
    recent.sort(key=lambda audit: (audit.finished_at, audit.id))
    kept: list[Audit] = []
    for run_id in {audit.run_id for audit in recent}:
        own = [audit for audit in recent if audit.run_id == run_id]
        kept.append(min(own, key=lambda audit: audit.step))  # It may be the run's reference.
        for state in audits.STOPPED:
            kept += [audit for audit in own if audit.state == state][-_MOST_KEPT:]
    return {audit.id for audit in kept}


def _folder(store: Store) -> Path:
    return store.settings.home / "pins"
