"""Sends what is in the outbox: at least once, under one id, and each alert's notices in order."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import Connection

from auditor.alerts.destinations import Destination, Notice
from auditor.alerts.wording import Alert, describe
from auditor.core.errors import AuditorError
from auditor.core.settings import Settings
from auditor.store import Store, alerts, outbox
from auditor.store.database import now
from auditor.store.outbox import Entry, Failure

log = logging.getLogger(__name__)

_LIFETIME = timedelta(days=3)
_LEASE_PER_DESTINATION = timedelta(seconds=45)
_LONGEST_PAUSE = 30
"""In heartbeats."""
_NAMED = 5
_ALERT = TypeAdapter(Alert)


def deliver(store: Store, destinations: Sequence[Destination]) -> None:
    """Tries each notice that is due. With no destination, they are left for a process with one."""
    down: dict[str, str] = {}
    tried: set[int] = set()
    while destinations:
        with store.transaction(brief=True) as db:
            entry = outbox.claim(db, _LEASE_PER_DESTINATION * len(destinations), tried)
        if entry is None:
            return
        tried.add(entry.id)
        _attempt(store, entry, destinations, down)


def undeliverable(db: Connection, settings: Settings) -> list[str]:
    """A sentence or two for each way in which notices have failed to arrive."""
    found = []
    if refused := outbox.refused(db):
        found.append(
            f"Notice of {_alerts(refused)} could not be delivered so far ({refused[-1].error}). "
            "Try `auditor alerts test`."
        )
    if lost := outbox.given_up(db):
        found.append(
            f"Notice of {_alerts(lost)} was given up on after {_LIFETIME.days} days "
            f"({lost[-1].error}). Acknowledge an alert to clear this."
        )
    # A process that has a destination tries each notice within half of this.
    if untried := outbox.untried(db, timedelta(seconds=settings.heartbeat)):
        found.append(
            f"Notice of {_alerts(untried)} has not been delivered, as no running process has a "
            "destination to take it. Set `AUDITOR_WEBHOOK_URL` or `AUDITOR_APPRISE_URL`, or "
            "acknowledge an alert to clear this."
        )
    return found


def trial(public_url: str) -> Notice:
    """A notice that is about nothing, for checking the destinations."""
    title, body = "Test from cot-auditor", "Alerts will arrive here."
    payload = _payload("alert.test", datetime.now(UTC), {"title": title, "message": body})
    return Notice(f"msg_{uuid4().hex}", title, body, public_url, payload)


def _alerts(failures: Sequence[Failure]) -> str:
    ids = sorted({failure.alert_id for failure in failures})
    more = f" and {len(ids) - _NAMED:,} more" if len(ids) > _NAMED else ""
    return f"{'alerts' if ids[1:] else 'alert'} {', '.join(map(str, ids[:_NAMED]))}{more}"


def _attempt(
    store: Store, entry: Entry, destinations: Sequence[Destination], down: dict[str, str]
) -> None:
    with store.transaction() as db:
        silence = alerts.get(db, entry.alert_id).silenced_until or entry.created_at
        if now(db) - max(entry.created_at, silence) > _LIFETIME:
            log.warning("Gave up on a notice of alert %d. %s", entry.alert_id, entry.error or "")
            outbox.update(
                db, entry, state="dropped", error=entry.error or "no destination tried it"
            )
            return
        others = outbox.of_alert(db, entry.alert_id)
    earlier = [other for other in others if other.id < entry.id and other.state == "pending"]
    notice, delivered = _notice(entry, store.settings.public_url), list(entry.delivered)
    for destination in destinations:
        name = destination.name
        if name in delivered or name in down or any(name not in e.delivered for e in earlier):
            continue
        try:
            destination.send(notice)
        except AuditorError as error:
            down[name] = f"{name}: {error}"
            log.warning("Alert %d has not reached %s", entry.alert_id, down[name])
            continue
        delivered.append(name)
        with store.transaction(brief=True) as db:
            outbox.update(db, entry, delivered=delivered)

    left = [destination.name for destination in destinations if destination.name not in delivered]
    pause = timedelta(seconds=store.settings.heartbeat * min(2**entry.attempts, _LONGEST_PAUSE))
    causes = " ".join(down[name] for name in left if name in down) or None
    with store.transaction(brief=True) as db:
        retry = {"attempts": entry.attempts + 1, "due_at": now(db) + pause, "error": causes}
        outbox.update(db, entry, state="pending" if left else "sent", **retry)


def _notice(entry: Entry, public_url: str) -> Notice:
    alert = describe(alerts.STORED.validate_python(entry.content), public_url)
    resolved = alert.state == "resolved"
    data = _ALERT.dump_python(alert, mode="json")
    payload = _payload(f"alert.{alert.state}", alert.resolved_at or alert.created_at, data)
    title = "Resolved: " * resolved + alert.title
    incident = f"cot-auditor-{alert.id}-{alert.created_at:%Y%m%d%H%M%S}"
    texts = title, alert.message, alert.link
    return Notice(f"msg_{entry.message_id}", *texts, payload, resolved, incident)


def _payload(kind: str, time: datetime, data: object) -> dict[str, object]:
    return {"type": kind, "timestamp": time.isoformat(), "data": data}
