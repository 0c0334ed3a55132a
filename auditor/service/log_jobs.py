"""Plans a step of a watched log in whichever worker takes it, from what its audit's row says."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection

from auditor.backends.imported import ImportedBackend, Imports
from auditor.core.errors import InputError
from auditor.pipeline.log_steps import plan_step, stored_precedent
from auditor.pipeline.plan import Plan
from auditor.service.followed_files import FollowedFile
from auditor.service.requests import LogRequest, Request
from auditor.sources.extents import Extent, stamp_of
from auditor.sources.precedent import Precedent
from auditor.sources.reader import Rewritten
from auditor.store import Store, log_files, watches
from auditor.store.audits import Audit

READS_LOG = ("plan", "import")


@dataclass(frozen=True)
class Whereabouts:
    path: Path
    extent: Extent | None
    fault: str | None = None
    """Why it has no extent."""
    precedent: dict[str, Any] | None = None
    """For use if no earlier step has left one."""

    @classmethod
    def of(cls, audit: Audit) -> "Whereabouts":
        return _STORED.validate_python(audit.extents)

    def dump(self) -> dict[str, Any]:
        return dict(_STORED.dump_python(self, mode="json"))


_STORED = TypeAdapter(Whereabouts)


class LogPlanner:
    """It keeps a step's rows from its planning to its import, and a training file for longer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._asked: tuple[LogRequest, Imports] | None = None
        self._planned: dict[int, Plan[ImportedBackend]] = {}

    def plan(self, audit: Audit, stage: str) -> Plan[ImportedBackend]:
        """Raises `Rewritten` if the log no longer has the rows that were submitted."""
        kept, self._planned = self._planned.get(audit.id), {}
        if stage == "plan":
            self._planned[audit.id] = plan = self._read(audit)
        elif (plan := kept or self._read(audit)).backend.fingerprint != audit.fingerprint:
            raise Rewritten(f"{audit.source} was rewritten before it was imported.")
        return plan

    def _read(self, audit: Audit) -> Plan[ImportedBackend]:
        where, request = Whereabouts.of(audit), Request.load(audit.request)
        if (extent := where.extent) is None:
            raise InputError(where.fault)
        if request.allowed:
            request.allowed.check_file(str(where.path))
        assert request.log is not None
        if not self._asked or self._asked[0] != request.log:
            self._asked = request.log, request.log.imports()
        imports, (suite,) = self._asked[1], audit.suites
        precedent = stored_precedent(self._store, imports, audit.run, suite, audit.step)
        if precedent == Precedent() and where.precedent:
            precedent = Precedent.model_validate(where.precedent)
        try:
            return plan_step(self._store, imports, extent, audit.run, suite, precedent)
        finally:  # Whatever came of reading it, a file that has changed is to be read again.
            with suppress(FileNotFoundError):
                if not extent.blocks and stamp_of(extent.path) != extent.stamp:
                    raise Rewritten(f"{extent.path} was rewritten before it was read.")


def look_again(db: Connection, watch_id: int, path: Path | None = None) -> None:
    """Has a watch's next poll take nothing for settled, and read this file from its start.

    The caller has locked the run.
    """
    if progress := watches.get(db, watch_id).progress:
        again = {"turn": progress["turn"] + 1, "listing": None}
        watches.update(db, watch_id, progress={**progress, **again})
    if path and (stored := log_files.get(db, watch_id, str(path))):
        log_files.put(db, watch_id, str(path), FollowedFile.load(stored).unread().dump())
