"""How long a watch waits for what is half written, and how it notes that training is alive."""

from sqlalchemy import Connection

from auditor.alerts import incidents
from auditor.checkpoints.sighting import Sighting
from auditor.store import Store, watches
from auditor.store.database import now
from auditor.store.watches import Watch

SETTLING = "Waiting for a second look, as nothing marks it complete."
DELETED = "It was deleted before it was seen to be complete."
_HEARTBEATS_TO_COMPLETE = 180


def settling_time(store: Store) -> float:
    return min(store.settings.heartbeat, 10) / 3


def patience(store: Store) -> float:
    """The seconds for which something may stay incomplete and unchanged before it fails."""
    return _HEARTBEATS_TO_COMPLETE * store.settings.heartbeat


def note(db: Connection, watch: Watch, last: Sighting | None, submitted: bool) -> None:
    """A step that `every` skips still shows that training is alive."""
    if last is None or (not submitted and [last.step, last.signature] == watch.newest):
        return
    # The last wait, unless that was much shorter than those before it.
    usual = max((now(db) - watch.found_at).total_seconds(), watch.usual_wait / 2)
    arrival = {"found_at": now(db), "newest": [last.step, last.signature], "usual_wait": usual}
    watches.update(db, watch.id, state="ended" if last.final else "active", **arrival)
    incidents.set_quiet(db, watch.run_id, watch.id, None)
