"""The demo, and then its checkpoints again on a service that is broken in every way."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from auditor.core.settings import Settings
from auditor.organisms.hint_hider import AUDIT
from auditor.service import broker
from auditor.store import Store, tables
from tests.support.environment import WEBHOOK_SECRET, require
from tests.support.servers import AUDITOR, Postgres, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    outcome = subprocess.run([AUDITOR, "demo", "--json"], cwd=folder, env=env, capture_output=True)
    assert outcome.returncode == 0, outcome.stderr.decode()
    return SimpleNamespace(folder=folder, **json.loads(outcome.stdout))


def numbers(store):
    """Every stored metric, by step."""
    query = tables.metrics.select().add_columns(tables.audits.c.step).join(tables.audits)
    with store.transaction() as db:
        rows = db.execute(query).all()
    names = [(r.step, r.metric, r.monitor, r.scope, str(r.dims)) for r in rows]
    assert len(names) == len(set(names))
    return {name: (r.value, r.low, r.high, r.per_item) for name, r in zip(names, rows, strict=True)}


def test_in_the_demo_the_text_monitor_falls_and_the_probe_holds(demo):
    refitted = [
        c for c in demo.series if c["watched"] and (c["metric"], c["dims"]) == ("gmean2", {})
    ]
    text, probe = ([point["value"] for point in curve["points"]] for curve in refitted)
    assert text[0] > 0.9 > 0.2 > text[-1]
    assert min(probe) > 0.85
    (alert,) = demo.alerts
    assert (alert["kind"], alert["monitor"], alert["state"]) == ("drop", "text", "firing")
    assert alert["last_good"]["step"] > demo.baselines["walks"]["step"]
    assert alert["title"] in (demo.folder / demo.report).read_text()


def test_no_fault_loses_work_or_changes_a_number(
    demo, redis, processes, webhook, monkeypatch, tmp_path, write, request
):
    require(Postgres.programs(), "PostgreSQL")
    request.addfinalizer((postgres := Postgres().__enter__()).__exit__)
    monkeypatch.setenv("AUDITOR_DATABASE_URL", postgres.database())
    monkeypatch.setenv("AUDITOR_BROKER_URL", redis.url)
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "0.7")
    request.addfinalizer((store := Store(Settings.from_environment())).close)
    trained = Path(demo.baselines["walks"]["source"]).parent
    saved = sorted(trained.glob("checkpoint-*"), key=lambda p: int(p.name.split("-")[1]))
    config = write("audit.json", json.dumps(AUDIT | {"suites": [str(trained / "walks.jsonl")]}))
    webhook.down()

    def rows(table, **same):
        with store.transaction() as db:
            return db.execute(tables.metadata.tables[table].select().filter_by(**same)).all()

    def arrive():
        folder = saved.pop(0)
        shutil.copytree(folder, tmp_path / "run" / folder.name)

    def pinned():
        return {path.name for path in store.settings.home.glob("pins/*")}

    def start_worker():
        return processes.start("worker", "--queue", "cpu", "--threads", 1)

    def mid_shard():
        return until(lambda: rows("jobs", stage="roll_out", state="running"))[0]

    def freeze_mid_shard():
        while True:
            job = mid_shard()
            group = SimpleNamespace(pid=os.getpgid(int(job.worker.rpartition(":")[2])))
            processes.signal(group, signal.SIGSTOP)
            time.sleep(0.3)  # For a commit that it had already sent.
            if rows("jobs", id=job.id, token=job.token):
                return job, group
            processes.signal(group, signal.SIGCONT)

    arrive()
    for _ in range(2):
        start_worker()
        processes.start("watch", tmp_path / "run", "--config", config)

    frozen, group = freeze_mid_shard()
    until(lambda: rows("jobs", id=frozen.id, state="done"), every=0.2)
    processes.signal(group, signal.SIGCONT)
    until(lambda: "no longer this worker's" in processes.log or "tried again" in processes.log)

    arrive()
    killed, group = freeze_mid_shard()
    processes.signal(group, signal.SIGKILL)
    until(lambda: rows("jobs", id=killed.id, state="done"), every=0.2)

    arrive()
    until(lambda: redis.client.llen(broker.queue_name("cpu")) > 1)
    redis.client.flushall()
    mid_shard()
    redis.crash()
    start_worker()
    redis.start()

    arrive()
    for _ in range(5):
        message = until(lambda: redis.client.lindex(broker.queue_name("cpu"), 0))
        redis.client.rpush(broker.queue_name("cpu"), message)

    arrive()
    # A pin that the crash kept from being recorded would be freed only after a day.
    until(lambda: len(rows("audits")) == 5 and pinned() <= {a.pin for a in rows("audits")})
    mid_shard()
    postgres.crash()
    postgres.start()

    def is_over():
        return len(rows("audits", state="finished")) == 5 or rows("audits", state="failed")

    until(is_over, 400, every=0.5)
    assert Counter(audit.state for audit in rows("audits")) == {"finished": 5}
    assert [rows("jobs", id=job.id)[0].attempts > 1 for job in (frozen, killed)] == [True, True]
    with Store(Settings(demo.folder / ".auditor")) as undisturbed:
        assert numbers(store) == numbers(undisturbed)
        with undisturbed.transaction() as db:
            names = "jobs", "rollouts", "states", "grades", "fits", "verdicts", "looks"
            counts = {n: len(db.execute(getattr(tables, n).select()).all()) for n in names}
    until(lambda: len(rows("states")) == counts["states"])  # They are freed after an audit ends.
    assert {name: len(rows(name)) for name in names} == counts
    # The faults are real, so each stall that lasted has its alert too.
    until(lambda: not rows("alerts", topic="stalled", state="firing"))
    (drop,) = [alert for alert in rows("alerts") if alert.topic != "stalled"]
    until(lambda: not pinned())

    until(lambda: rows("outbox", alert_id=drop.id)[0].error)
    webhook.up()
    until(lambda: not rows("outbox", state="pending"))
    ((headers, body),) = [r for r in webhook.requests if r.json()["data"]["kind"] != "stalled"]
    alert = Webhook(WEBHOOK_SECRET).verify(body, headers)["data"]
    assert (alert["kind"], alert["monitor"]) == ("drop", "text")
    assert drop.content["step"] == demo.alerts[0]["step"]
