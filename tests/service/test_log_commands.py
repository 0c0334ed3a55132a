"""`auditor watch` on rollout logs, as a user, the HTTP API and the workers meet it."""

import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from auditor.service import watcher
from auditor.store import audits, watches
from auditor.web.server import create_app
from tests.support.live_logs import BAD, GOOD, Following, outcome, save, step_rows
from tests.support.servers import until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _quick(monkeypatch, home, tmp_path):
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "0.3")
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))


@pytest.fixture
def dump(tmp_path):
    for step, recall in {1: GOOD, 2: GOOD, 3: BAD}.items():
        save(tmp_path / "runs" / "rl" / f"{step}.jsonl", step_rows(step, recall), age=0)
    return tmp_path / "runs" / "rl"


def test_a_log_with_a_flag_is_followed_without_torch_and_its_alert_is_printed(dump):
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    program += "from auditor.cli import app; app()"
    words = [sys.executable, "-c", program, "watch", dump, "--once"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout.count("(drop, firing)") == 1
    assert "rl, imported: watching" in done.stdout
    assert f"Watching {dump} for rollout logs" in done.stderr
    assert done.stdout.endswith("False\n")


def test_a_folder_with_nothing_to_read_says_what_it_has(cli, tmp_path):
    save(tmp_path / "out" / "notes.txt", "Nothing yet.")
    save(tmp_path / "out" / "metrics.jsonl", [{"loss": 1.5}])
    for options in [(), ("--monitor", "flag"), ("--items", 5)]:
        result = cli("watch", tmp_path / "out", "--once", *options)
        assert result.exit_code == 2
        assert "metrics.jsonl, notes.txt" in result.stderr


def test_a_wrong_column_ends_a_single_look_with_its_error(cli, ask, dump):
    result = cli("watch", dump, "--once", "--column", "flag=verdict")
    assert (result.exit_code, result.stderr.count("Error: ")) == (2, 1)
    (coverage,) = ask("alerts")["coverage"]
    assert coverage["state"] != "watching"
    assert "verdict" in coverage["reason"]
    assert cli("watch", dump, "--column", "flag=flag", "--items", 5).exit_code == 2


def test_an_output_dir_is_watched_for_checkpoints_unless_the_options_are_a_logs(cli, ask, tmp_path):
    out = tmp_path / "grpo"
    save(out / "completions" / "completions_00010.parquet", step_rows(10))
    early = cli("watch", out, "--once", "--items", 5)
    assert early.exit_code == 2
    assert f"watch {out / 'completions'}" in early.stderr
    (out / "checkpoint-10").mkdir()
    assert [(w["follows"], len(w["incomplete"])) for w in ask("watch", "--once")["watches"]] == [
        ("checkpoints", 1)
    ]
    for words in [(out / "completions",), (out, "--monitor", "flag", "--run", "other")]:
        status = ask("watch", *words, "--once")
        assert [(audit["step"], audit["state"]) for audit in status["audits"]] == [(10, "finished")]


def test_a_single_look_at_an_output_dir_with_no_checkpoint_scores_its_rollouts(ask, tmp_path):
    save(tmp_path / "grpo" / "completions" / "completions_00010.parquet", step_rows(10), age=0)
    (audit,) = ask("watch", tmp_path / "grpo", "--once")["audits"]
    assert (audit["run"], audit["step"], audit["state"]) == ("grpo", 10, "finished")


def test_a_watch_is_cancelled_and_its_failures_retried_under_new_settings(cli, store, dump):
    rows = [{**row, "flag": "maybe", "verdict": row["flag"]} for row in step_rows(4)]
    save(dump / "4.jsonl", rows)
    for step in (2, 3):
        (dump / f"{step}.jsonl").unlink()
    assert cli("watch", dump, "--once").exit_code == 1
    following = Following(store, dump, "rl", imports={"columns": {"flag": "verdict"}})
    assert cli("retry", "--run", "rl").exit_code == 0
    assert following.work().states[-1] == (4, "finished")
    save(dump / "5.jsonl", [{**row, "step": 5} for row in rows])
    assert following.poll().states[-1] == (5, "queued")
    assert cli("cancel", "--run", "rl").exit_code == 0
    save(dump / "6.jsonl", [{**row, "step": 6} for row in rows])
    assert following.catch_up().states[-1] == (5, "cancelled")


def test_the_api_follows_logs_only_under_its_roots(store, dump, tmp_path):
    secret = save(tmp_path / "private" / "9.jsonl", step_rows(9))
    with TestClient(create_app(store, loopback=True), "http://127.0.0.1") as site:

        def start(source, **config):
            return site.post("/api/v1/watches", json={"source": str(source), "config": config})

        (dump.parent / "door").symlink_to(secret.parent)
        for source in ["../private/*.jsonl", "*/../../private/*", "door/*.jsonl", "*/*", "**"]:
            assert start(f"{dump.parent}/{source}").status_code == 400, source
        assert start(dump, imports={"source": "mine.py:SOURCE"}).status_code == 400
        watch = start(dump / "*.jsonl").json()
    assert watch["follows"] == "logs"
    (dump / "9.jsonl").symlink_to(secret)
    assert "is not allowed" in watcher.poll(store, watch["id"]).error
    (dump / "9.jsonl").unlink()
    until(lambda: not watcher.poll(store, watch["id"]).waiting)
    with store.transaction() as db:
        run_id = watches.get(db, watch["id"]).run_id
        assert [audit.step for audit in audits.of_run(db, run_id)] == [1, 2, 3]


@pytest.fixture
def _service(postgres, migrated_postgres, redis, monkeypatch):
    monkeypatch.setenv("AUDITOR_DATABASE_URL", postgres.database(like=migrated_postgres))
    monkeypatch.setenv("AUDITOR_BROKER_URL", redis.url)
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "2")


@pytest.mark.usefixtures("_service")
def test_workers_give_what_score_does(store, dump, processes, ask):
    assert ask("watch", dump, "--once")["counts"] == {"queued": 3}
    processes.start("worker", "--queue", "cpu")
    until(lambda: ask("status")["counts"] == {"finished": 3}, every=0.5)
    ask("score", dump, "--run", "scored")
    assert outcome(store, "rl") == outcome(store, "scored")
    assert outcome(store, "rl")[1] == [("drop", 3, "firing")]
