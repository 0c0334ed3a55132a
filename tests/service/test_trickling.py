"""Servers that send a byte at a time, during real audits and deliveries."""

import json
from datetime import timedelta

import pytest

from auditor.alerts import destinations
from auditor.alerts.delivery import deliver
from auditor.core.settings import Settings
from auditor.service import upkeep
from auditor.service.worker import Worker
from auditor.store import tables
from auditor.store.database import now
from tests.support.configs import TINY
from tests.support.fake_server import FakeServer
from tests.support.receiver import Receiver
from tests.support.servers import until
from tests.support.steps import add_step, events
from tests.support.trickling import Trickle

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _patient(monkeypatch, home):
    """However busy the machine is, no job waits long enough to count as stalled."""
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "600")


def send(store):
    deliver(store, destinations.destinations(Settings.from_environment()))


def test_a_served_model_that_trickles_ends_in_a_failed_alert(webhook, store, cli, ask, write):
    with FakeServer() as server:
        trickle, prompt = Trickle(), server.http.answer
        server.http.answer = lambda h, asked: (trickle if h.command == "POST" else prompt)(h, asked)
        endpoint = {"url": server.url, "timeout": 0.5, "retries": 0}
        config = write("audit.yaml", json.dumps(TINY | {"model": {"endpoint": endpoint}}))
        assert cli("submit", "m", "--run", "rl", "--step", 1, "--config", config).exit_code == 0
        worker = Worker(store)

        def has_alerted():
            while worker.work("cpu"):
                pass
            with store.transaction() as db:  # A failed job is tried again once it is stale.
                db.execute(tables.jobs.update().values(heartbeat=now(db) - timedelta(days=1)))
            upkeep.sweep(store)
            return ask("alerts")["alerts"]

        until(has_alerted)
        assert trickle.was_hung_up_on()
    send(store)
    [notice] = [request.json()["data"] for request in webhook.requests]
    assert (notice["kind"], notice["state"]) == ("failed", "firing")
    assert "endpoint.timeout" in notice["message"]


def test_a_webhook_that_trickles_keeps_no_other_from_its_notice(
    webhook, store, stored, monkeypatch
):
    monkeypatch.setattr(destinations, "DEADLINE", 1)
    add_step(store, "rl", 0, "good")
    add_step(store, "rl", 1, "drop")
    with Receiver() as slow:
        slow.answer = trickle = Trickle("headers")
        monkeypatch.setenv("AUDITOR_WEBHOOK_URL", f"{slow.url} {webhook.url}")
        send(store)
        assert trickle.was_hung_up_on()
    assert events(webhook) == [("alert.firing", 1)]
    [entry] = stored("outbox")
    assert (entry.state, entry.delivered) == ("pending", ["webhook 2"])
    assert entry.error.startswith("webhook 1: timed out")
