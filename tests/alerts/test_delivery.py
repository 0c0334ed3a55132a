"""Notices, retries and silences."""

from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.core.settings import Settings
from auditor.store import tables
from auditor.store.database import now
from tests.support.environment import WEBHOOK_SECRET
from tests.support.receiver import Receiver
from tests.support.steps import add_step, events


def send(store, later=timedelta(hours=1)):
    """Delivers what would be due after some time."""
    with store.transaction() as db:
        for row in db.execute(tables.outbox.select()).all():
            entry = tables.outbox.update().filter_by(id=row.id)
            db.execute(entry.values(due_at=row.due_at - later))
    deliver(store, destinations(Settings.from_environment()))


@pytest.mark.slow
def test_a_receiver_that_was_down_gets_its_notices_later_and_in_order(
    database, webhook, store, monkeypatch, ask, stored
):
    webhook.down()
    with Receiver() as steady:
        monkeypatch.setenv("AUDITOR_APPRISE_URL", f"json://127.0.0.1:{steady.port}/s3cret")
        for step, verdict in enumerate(["good", "drop", "good"]):
            add_step(store, "rl", step, verdict)
            send(store)
        assert (len(steady.requests), ask("status")["undelivered"]) == (2, 2)
        webhook.status = 503
        webhook.up()
        send(store)
        webhook.status = 200
        for _ in range(2):
            send(store)
        assert len(steady.requests) == 2
    assert [kind for kind, _ in events(webhook)] == [*["alert.firing"] * 2, "alert.resolved"]
    for headers, body in webhook.requests:
        assert Webhook(WEBHOOK_SECRET).verify(body, headers)["data"]["run"] == "rl"
    refused, accepted, other = (headers["webhook-id"] for headers, _ in webhook.requests)
    assert refused == accepted != other
    assert not [word for word in ("s3cret", "whsec", webhook.url) if word in str(stored())]


def test_a_notice_is_given_up_after_days(webhook, store, stored):
    add_step(store, "rl", 0, "good")
    add_step(store, "rl", 1, "drop")
    with store.transaction() as db:
        db.execute(tables.outbox.update().values(created_at=now(db) - timedelta(days=4)))
    send(store)
    assert (webhook.requests, stored("outbox")[0].state) == ([], "dropped")


def test_a_silence_holds_back_later_episodes_until_it_ends(database, webhook, store, cli, ask):
    add_step(store, "rl", 0, "good")
    add_step(store, "rl", 1, "drop")
    send(store)
    assert cli("alerts", "silence", 1, "--hours", 12).exit_code == 0
    for step, verdict in enumerate(["good", "drop", "good", "drop"], start=2):
        add_step(store, "rl", step, verdict)
        send(store)
    add_step(store, "other", 0, "good")
    add_step(store, "other", 7, "drop")
    send(store)
    assert events(webhook) == [("alert.firing", 1), ("alert.resolved", 1), ("alert.firing", 7)]
    cli("alerts", "silence", 1, "--hours", 0)
    send(store, later=timedelta(0))
    assert events(webhook)[3:] == [("alert.firing", 5)]

    cli("alerts", "ack", 3)
    assert [bool(a["acknowledged_at"]) for a in ask("alerts", "--firing")["alerts"]] == [
        True,
        False,
    ]
    assert "Alert 3 (drop, firing, acknowledged)" in cli("alerts").stdout
    assert cli("alerts", "ack", 99).exit_code == 2


def test_the_test_command_reports_each_destination(webhook, cli, monkeypatch):
    assert cli("alerts", "test").stdout == "webhook 1: delivered\n"
    assert webhook.requests[0].json()["type"] == "alert.test"
    webhook.down()
    outcome = cli("alerts", "test")
    assert (outcome.exit_code, outcome.stdout) == (1, "webhook 1: connection refused\n")
    monkeypatch.delenv("AUDITOR_WEBHOOK_URL")
    assert cli("alerts", "test").exit_code == 2
