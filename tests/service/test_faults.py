"""Real processes that die or run out of room, and who says so."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import httpx
import pytest

from auditor.alerts.stalls import stall_of, stalled_runs
from auditor.service import upkeep
from auditor.store import alerts, jobs, tables, watches
from tests.support.configs import TINY
from tests.support.receiver import Receiver
from tests.support.servers import AUDITOR, free_port, until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _quick(monkeypatch, home, tmp_path):
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "0.3")
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))


@pytest.fixture
def save(checkpoint, tmp_path):
    def under(run):
        folder = shutil.copytree(checkpoint, tmp_path / "runs" / run / "checkpoint-10")
        (folder / "trainer_state.json").write_text('{"global_step": 10}')
        return str(folder)

    return under


@pytest.fixture
def submit(save, write, cli):
    return lambda: cli("submit", save("sft"), "--config", write("audit.json", json.dumps(TINY)))


@pytest.fixture
def heartbeat(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("AUDITOR_HEARTBEAT_URL", f"{receiver.url}/s3cret")
        yield receiver


@pytest.fixture
def serve(processes):
    def start(launch=processes.start):
        server = launch("serve", "--port", port := free_port())
        site = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120)

        def is_up():
            with suppress(httpx.ConnectError):
                return site.get("/healthz")

        until(is_up, every=0.1)
        site.libraries = Path(f"/proc/{server.pid}/maps")
        return site

    return start


@pytest.fixture
def service(postgres, migrated_postgres, redis, monkeypatch):
    monkeypatch.setenv("AUDITOR_DATABASE_URL", postgres.database(like=migrated_postgres))
    monkeypatch.setenv("AUDITOR_BROKER_URL", redis.url)


def read(store, query, *arguments, **named):
    with store.transaction() as db:
        return query(db, *arguments, **named)


def swept(store):
    """The firing alerts' reasons by run, after three sweeps by a survivor."""
    survivor = upkeep.Sweeper(store)
    for _ in range(3):
        survivor.sweep()
    firing = read(store, alerts.page, state="firing")
    assert [alert.content.kind for alert in firing] == ["stalled"] * len({a.run for a in firing})
    return {alert.run: alert.content.reason for alert in firing}


def test_with_no_worker_the_server_pages_until_the_audit_is_done(
    webhook, heartbeat, store, serve, submit, cli, stored, processes
):
    site = serve()
    until(lambda: heartbeat.requests)
    assert site.get("/stallz").status_code == 200
    submit()
    told = until(lambda: webhook.requests)[0].json()["data"]
    assert (told["kind"], told["title"]) == ("stalled", "sft: audits have stalled")
    assert "No worker is taking its jobs" in told["message"]
    assert site.get(f"/alerts/{told['id']}").status_code == 200
    assert site.get("/api/v1/status").json()["workers"] == []
    assert 'auditor_run_stalled{run="sft"} 1.0' in site.get("/metrics").text
    cli("token", "create", "admin")
    refusal = site.get("/stallz")
    assert (refusal.status_code, "sft" in refusal.text) == (503, False)

    assert cli("watch", "--once").stdout.count("Alert 1 (stalled, resolved)") == 1
    assert until(lambda: webhook.requests[1:])[0].json()["type"] == "alert.resolved"
    assert (stored("audits")[0].state, site.get("/stallz").status_code) == ("finished", 200)
    heartbeat.down()
    until(lambda: "Can't reach AUDITOR_HEARTBEAT_URL: connection refused" in processes.log)
    assert "s3cret" not in processes.log + str(stored())
    assert "libtorch" not in site.libraries.read_text()


def test_the_form_says_that_a_watch_on_one_folder_will_not_run_its_audit(
    store, serve, processes, save, cli
):
    processes.start("watch", "./elsewhere")
    site = serve()
    until(lambda: any(queue["workers"] for queue in site.get("/api/v1/status").json()["queues"]))
    form = site.get("/submit").text
    assert "nothing will run an audit that you submit" in form
    fields = {"csrf": re.search(r'name="csrf" value="([^"]+)"', form)[1], "model": save("sft")}
    page = site.post("/submit", data=fields | {"config": json.dumps(TINY)}, follow_redirects=True)
    for text in (page.text, site.get("/queue").text):
        assert "nothing will run it. Start <code>auditor watch</code> with no folder" in text
    until(lambda: "sft" in [alert.run for alert in read(store, alerts.page, state="firing")])

    cli("watch", "--once")
    assert site.get("/api/v1/audits/1").json()["state"] == "finished"
    assert "sft" not in swept(store)


def test_the_only_worker_is_killed(service, store, processes, submit, ask, monkeypatch):
    worker = processes.start("worker", "--queue", "cpu")
    submit()
    until(lambda: read(store, jobs.count_open).get(("cpu", "running")))
    processes.signal(worker, signal.SIGKILL)
    until(lambda: "is gone" in str(read(store, stall_of, 1, store.settings)), every=0.1)
    assert "Its worker is gone" in ask("status")["audits"][0]["note"]
    assert "worker that had one of its jobs is gone" in swept(store)["sft"]
    assert "Its worker is gone" in ask("status")["audits"][0]["note"]

    monkeypatch.delenv("AUDITOR_BROKER_URL")
    (audit,) = ask("watch", "--once")["audits"]
    assert (audit["state"], audit["note"], swept(store)) == ("finished", None, {})


def test_a_worker_that_has_lost_its_broker_reports_itself(service, store, redis, submit):
    def reasons():
        return " ".join(a.content.reason for a in read(store, alerts.page, state="firing"))

    redis.crash()
    with upkeep.running(store, ["cpu"]):
        submit()
        until(lambda: "Can't use the broker" in reasons(), every=0.1)
        redis.start()

        def has_recovered():
            with store.transaction() as db:  # As its pool would, on taking a job.
                db.execute(tables.workers.update().values(active_at=tables.workers.c.seen_at))
            return not reasons()

        until(has_recovered, every=0.1)


def test_a_watcher_that_dies_is_a_stall_and_one_that_its_user_ends_is_not(
    service, store, processes, cli
):
    endings = signal.SIGINT, signal.SIGTERM, signal.SIGKILL
    watch = "--default-signal=INT", AUDITOR, "watch"  # A shell's background job ignores SIGINT.
    watchers = {end: processes.start(*watch, f"./{end.name}", program="env") for end in endings}
    until(lambda: sum(bool(watch.polled_at) for watch in read(store, watches.live)) == 3, every=0.1)
    for ending, watcher in watchers.items():
        watcher.send_signal(ending)
        watcher.wait(120)
    until(lambda: len(read(store, stalled_runs, store.settings)) >= 2, every=0.1)
    with store.transaction() as db:
        for watch in watches.live(db):
            if watch.followed_at:  # Long enough to be quiet too, which would be a second alert.
                watches.update(db, watch.id, found_at=watch.found_at - timedelta(days=1))
    stalled = swept(store)
    assert stalled.keys() == {"SIGTERM", "SIGKILL"}
    assert "Nothing has watched" in stalled["SIGKILL"]

    cli("cancel", "--run", "SIGTERM")
    assert [alert.run for alert in read(store, alerts.page, state="firing")] == ["SIGKILL"]
    assert "SIGKILL: audits have stalled. Over." in cli("watch", "--once").stdout


@pytest.fixture
def small_disk(home, processes):
    """A tmpfs at the home, in a mount namespace of its own: its path from here, and a launcher."""
    home.mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && touch "$0/mounted"'
    if not shutil.which("unshare") or subprocess.run([*mount, script, home]).returncode:
        pytest.skip("Mounting is not allowed here.")
    holder = processes.start(*mount[1:], f"{script} && exec sleep 900", home, program=mount[0])
    disk = Path(f"/proc/{holder.pid}/root{home}")
    until((disk / "mounted").exists)
    enter = "--target", holder.pid, "--user", "--mount", "--preserve-credentials", AUDITOR
    return disk, lambda *words: processes.start(*enter, *words, program="nsenter")


def test_a_full_disk_is_told_without_the_database_and_loses_no_checkpoint(
    small_disk, heartbeat, serve, save, processes, tmp_path
):
    disk, launch = small_disk
    launch("watch")
    site = serve(launch)
    site.post("/api/v1/watches", json={"source": str(tmp_path / "runs/sft"), "config": TINY})
    until(lambda: site.get("/api/v1/watches").json()["items"][0]["polled_at"], every=0.1)
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(17 * 2**20))
    save("sft")
    until(lambda: "database or disk is full" in processes.log, every=0.1)
    until(lambda: "is full. Free some space" in processes.log, every=0.1)
    assert "is full. Free some space" in site.get("/").text
    assert site.get("/stallz").status_code == 503
    assert "auditor_disk_full 1.0" in site.get("/metrics").text

    heartbeat.requests.clear()
    (disk / "filler").unlink()
    until(lambda: site.get("/api/v1/audits").json()["items"], every=0.1)
    until(lambda: heartbeat.requests and site.get("/stallz").is_success, every=0.1)
    assert "is full" not in site.get("/").text
