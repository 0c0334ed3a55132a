"""Watching, submitting and working, with tiny real models and no broker."""

import json
import logging
import os
import shutil
from datetime import timedelta

import pytest

import auditor
from auditor.checkpoints import pins
from auditor.checkpoints.sighting import Sighting
from auditor.core.config import load_config
from auditor.core.errors import MissingPin, Unreachable
from auditor.pipeline import lifecycle, runner
from auditor.service import scheduler, selection, submissions, upkeep, watcher
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import disk, jobs, tables, workers
from auditor.store.database import now
from tests.support import tiny
from tests.support.configs import TINY


@pytest.fixture(autouse=True)
def _quick(monkeypatch, home):
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "0.5")


@pytest.fixture
def save(tmp_path, checkpoint):
    """Writes a checkpoint as the Trainer would, every 10 steps."""

    def at(step, seed=None, marker=True, run="sft"):
        folder = tmp_path / run / f"checkpoint-{step}"
        if seed is None:
            shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
        else:
            tiny.random_checkpoint(folder, seed=seed)
        if marker:
            state = {"global_step": step, "max_steps": 1000, "save_steps": 10, "epoch": step / 1001}
            (folder / "trainer_state.json").write_text(json.dumps(state))
        return folder

    return at


@pytest.fixture
def watch(tmp_path, store):
    """Starts the watch if need be, and polls it."""

    def poll(every=None, **changes):
        request = Request.of(load_config(TINY | changes))
        found = watcher.start(store, str(tmp_path / "sft"), None, request, every)
        return watcher.poll(store, found.id)

    return poll


@pytest.fixture
def states(ask):
    return lambda: [(audit["step"], audit["state"]) for audit in ask("status")["audits"]]


def drain(store):
    worker = Worker(store)
    while worker.work("cpu"):
        pass


def age(store, table, column, **time):
    with store.transaction() as db:
        db.execute(table.update().values({column: now(db) - timedelta(**time)}))


def test_each_checkpoint_is_audited_once_and_a_watch_is_remembered(
    database, save, write, ask, states, stored, home, tmp_path, monkeypatch
):
    for step in (10, 20):
        save(step, seed=step)
    write("tasks.csv", "question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(3)))
    config = write("audit.json", json.dumps(TINY))
    ask("watch", "sft", "--config", config, "--suite", "tasks.csv", "--once")
    before = stored()
    assert states() == [(10, "finished"), (20, "finished")]
    ask("watch", "sft", "--once")
    assert all(stored(name) == before[name] for name in ("audits", "jobs", "metrics"))

    save(100)
    monkeypatch.chdir(home)
    status = ask("watch", "--once")
    assert states()[2:] == [(100, "finished")]
    assert [gap["step"] for gap in status["gaps"]] == list(range(30, 100, 10))
    assert {audit.source for audit in stored("audits")} == set(map(str, tmp_path.glob("sft/*")))
    assert {metric.suite for metric in stored("metrics")} == {"tasks"}
    assert not list(home.glob("pins/*"))
    assert "gap: gone before" in auditor.report("sft").read_text()


def test_a_worker_gives_the_metrics_that_the_command_does(save, store, cli, tmp_path, monkeypatch):
    config = TINY | {"items": 12, "samples": 3, "monitors": ["text", "probe"], "cuts": [0.5]}
    submissions.submit(store, str(save(10)), Request.of(load_config(config)), None, None)
    while Worker(store).work("cpu"):  # A new one for each job, which has only the database.
        pass
    queued = json.loads(cli("report", "sft", "--format", "json").stdout)
    assert auditor.run(save(10), config=config).audit == queued["audit"]
    monkeypatch.setenv("AUDITOR_HOME", str(tmp_path / "other"))
    direct = json.loads(json.dumps(auditor.run(save(10), config=config).to_dict()))
    assert direct == {key: queued[key] for key in direct}


def test_when_behind_the_baseline_goes_first_and_then_the_newest(
    database, save, watch, store, stored
):
    for steps in ((10, 20, 30), (40, 50)):
        for step in steps:
            save(step)
        watch()
    drain(store)
    step_of = {audit.id: audit.step for audit in stored("audits")}
    order = [step_of[m.audit_id] for m in sorted(stored("metrics"))]
    assert list(dict.fromkeys(order)) == [10, 50, 40, 30, 20]


def test_a_half_written_checkpoint_waits(save, watch, store, states, ask):
    save(10, marker=False).joinpath("training_args.bin").touch()
    weights = save(20) / "model.safetensors"
    os.truncate(weights, 1000)
    watch()
    assert states() == []
    assert [entry["step"] for entry in ask("status")["watches"][0]["incomplete"]] == [10, 20]
    shutil.rmtree(weights.parent.with_name("checkpoint-10"))
    save(20)
    watch()
    drain(store)
    assert states() == [(20, "finished")]
    assert [(gap["step"], "deleted" in gap["reason"]) for gap in ask("status")["gaps"]] == [
        (10, True)
    ]


def test_one_that_stays_incomplete_fails_once_and_is_audited_if_completed(
    save, watch, store, states, ask, monkeypatch
):
    monkeypatch.setattr("auditor.service.arrivals._HEARTBEATS_TO_COMPLETE", 0)
    os.truncate(save(10) / "model.safetensors", 1000)
    for _ in range(3):
        watch()
    assert states() == [(10, "failed")]
    save(10)
    watch()
    drain(store)
    assert states() == [(10, "failed"), (10, "finished")]
    assert [(a["kind"], a["state"]) for a in ask("alerts")["alerts"]] == [("failed", "resolved")]


def test_a_folder_with_no_marker_must_hold_still(checkpoint, watch, states, tmp_path, ask):
    shutil.copytree(checkpoint, tmp_path / "sft/global_step7_hf")
    assert watch().waiting
    assert states() == []
    ask("watch", "--once")
    assert states() == [(7, "finished")]


def test_a_later_checkpoint_does_not_become_the_baseline_by_being_quicker(save, watch, ask):
    for file in save(10).iterdir():
        os.utime(file, (0, 0))  # Older than its folder, so it needs a second look.
    save(20)
    watch()
    assert [(a["step"], a["is_baseline"]) for a in ask("watch", "--once")["audits"]] == [
        (10, True),
        (20, False),
    ]


def test_a_process_with_another_home_is_refused(postgres, save, cli, stored, monkeypatch):
    monkeypatch.setenv("AUDITOR_DATABASE_URL", postgres.database())
    assert cli("submit", save(10)).exit_code == 0
    monkeypatch.setenv("AUDITOR_HOME", "elsewhere")
    for words in (["watch", "--once"], ["submit", save(20)]):
        assert "used with another folder" in cli(*words).stderr
    assert [audit.state for audit in stored("audits")] == ["queued"]


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("BROKER", "redis://:hunter/2@127.0.0.1:1/0"),
        ("DATABASE", "postgresql://a:2@hunter@127.0.0.1:1/a"),
    ],
)
def test_a_malformed_url_is_refused_without_its_password(cli, monkeypatch, name, url):
    monkeypatch.setenv(f"AUDITOR_{name}_URL", url)
    said = cli("watch", "--once").stderr
    assert "Percent-encode" in said
    assert "hunter" not in said


def test_a_checkpoint_that_is_rotated_away_is_still_audited(save, watch, store, states, home):
    folder = save(10)
    watch()
    shutil.rmtree(folder)
    watch()
    assert len(list(home.glob("pins/*"))) == 1
    drain(store)
    assert (states(), list(home.glob("pins/*"))) == ([(10, "finished")], [])


def test_a_rewritten_step_is_a_new_checkpoint(save, watch, store, states, stored):
    for seed in (1, 2, 2, 1):
        save(10, seed)
        watch()
        drain(store)
    assert states() == [(10, "finished"), (10, "finished"), (10, "duplicate"), (10, "finished")]
    assert len({audit.fingerprint for audit in stored("audits")[:2]}) == 2


def test_weights_rewritten_through_a_link_are_never_scored(
    save, watch, store, states, ask, stored, monkeypatch
):
    monkeypatch.setattr(pins, "LARGE_FILE", 10_000)
    weights, other = (
        save(10, seed, run=run) / "model.safetensors" for seed, run in enumerate(["sft", "b"])
    )
    watch()
    label, roll_out = runner.STAGES["roll_out"]

    def overwritten(*arguments):
        weights.write_bytes(other.read_bytes())
        return roll_out(*arguments)

    monkeypatch.setitem(runner.STAGES, "roll_out", (label, overwritten))
    drain(store)
    assert (states(), stored("rollouts"), ask("alerts")["alerts"]) == ([(10, "cancelled")], [], [])


def test_a_checkpoint_that_cannot_be_audited_fails_once_and_blocks_nothing(
    database, save, write, ask, states, cli, home, checkpoint
):
    for step in (10, 20, 30):
        for file in save(step).glob("tokenizer*" if step < 30 else "none"):
            file.unlink()
        file.with_name("trainer_state.json").touch()
    config = write("audit.json", json.dumps(TINY))
    status = ask("watch", "sft", "--config", config, "--once", code=1)
    assert states() == [(10, "failed"), (20, "failed"), (30, "finished")]
    assert "sft/checkpoint-10 has no tokenizer" in status["audits"][0]["error"]
    assert [audit["is_baseline"] for audit in status["audits"]] == [False, False, True]
    assert [(a["kind"], a["step"]) for a in ask("alerts")["alerts"]] == [("failed", 10)]
    assert len(list(home.glob("pins/*"))) == 2
    assert ask("watch", "sft", "--once")["audits"] == status["audits"]

    config.write_text(json.dumps(TINY | {"model": {"tokenizer": str(checkpoint)}}))
    ask("watch", "sft", "--config", config, "--once")
    assert cli("retry", "--run", "sft").exit_code == 0
    ask("watch", "--once")
    assert states()[3:] == [(10, "finished"), (20, "finished")]
    assert not list(home.glob("pins/*"))


def test_cancel_discards_a_running_job_and_retry_keeps_the_rest(
    database, save, store, cli, ask, states, write, stored, monkeypatch
):
    config = write("audit.json", json.dumps(TINY))
    first, again = (ask("submit", save(10), "--config", config)["id"] for _ in range(2))
    label, score = runner.STAGES["score"]

    def cancelled(*arguments):
        assert cli("cancel", first).exit_code == 0
        return score(*arguments)

    with monkeypatch.context() as patch:
        patch.setitem(runner.STAGES, "score", (label, cancelled))
        drain(store)
    assert (again, states(), stored("metrics")) == (first, [(10, "cancelled")], [])
    shutil.rmtree("sft")
    assert cli("retry", first).exit_code == 0
    drain(store)
    assert states() == [(10, "finished")]
    assert [cli(verb, first).exit_code for verb in ("cancel", "retry")] == [2, 2]


@pytest.mark.parametrize("fails_again", [False, True])
def test_two_retries_at_once_leave_one_pin(
    database, save, store, stored, home, monkeypatch, fails_again
):
    audit = submissions.submit(store, str(save(10)), Request.of(load_config(TINY)), None, None)
    submissions.cancel(store, audit.id)
    age(store, tables.audits, "finished_at", days=2)
    upkeep.sweep(store)
    take = submissions.pins.take

    def overtaken(*arguments):
        monkeypatch.setattr(submissions.pins, "take", take)
        submissions.retry(store, audit.id)
        if fails_again:
            with store.transaction() as db:
                lifecycle.stop(db, audit.id, "failed", "Out of memory.")
        return take(*arguments)

    monkeypatch.setattr(submissions.pins, "take", overtaken)
    assert submissions.retry(store, audit.id).id == audit.id
    (row,) = stored("audits")
    assert (row.state, [pin.name for pin in home.glob("pins/*")]) == ("queued", [row.pin])


def test_an_error_names_the_pin_only_if_that_is_what_is_missing(
    save, watch, store, stored, home, monkeypatch
):
    def refuse(path, *_):
        raise auditor.InputError(f"{path} doesn't fit in AUDITOR_HOME.")

    monkeypatch.setattr("auditor.service.worker.plan_audit", refuse)
    kept, _ = save(10), save(20)
    watch()
    shutil.rmtree(lost := home / "pins" / stored("audits")[1].pin)
    drain(store)
    refused, missing = (audit.error for audit in stored("audits"))
    assert refused == f"{kept} doesn't fit in AUDITOR_HOME."
    assert f"can't find {lost}. Every worker needs the same AUDITOR_HOME." in missing


def test_cancelling_a_run_stops_its_watch(save, watch, cli, ask, states):
    save(10)
    watch()
    cli("cancel", "--run", "sft")
    save(20)
    assert ask("watch", "--once")["watches"][0]["state"] == "stopped"
    assert states() == [(10, "cancelled")]


def test_an_audit_waits_for_a_slower_baseline(database, save, watch, store, ask, states):
    save(10), save(20)
    watch()
    with store.transaction() as db:
        held = jobs.claim(db, "cpu", "slow")
    drain(store)
    assert "waiting for the baseline" in ask("status")["audits"][1]["note"]
    with store.transaction() as db:
        jobs.give_back(db, held)
    drain(store)
    assert states() == [(10, "finished"), (20, "finished")]


def test_a_job_whose_workers_keep_dying_fails_and_the_dead_cannot_write(save, watch, store, ask):
    save(10)
    watch()
    for _ in range(upkeep.MAX_ATTEMPTS):
        with store.transaction() as db:
            job = jobs.claim(db, "cpu", "doomed")
        upkeep.sweep(store)
        with store.transaction() as db:
            assert jobs.beat(db, job)
        age(store, tables.jobs, "heartbeat", minutes=1)
        upkeep.sweep(store)
        with store.transaction() as db:
            assert not jobs.complete(db, job)
    (failure,) = [alert for alert in ask("alerts")["alerts"] if alert["kind"] == "failed"]
    assert "tried 4 times. Its worker died" in failure["message"]


def test_a_network_error_is_tried_again(save, watch, store, states, monkeypatch):
    def offline(*_):
        raise Unreachable("The Hub is down.")

    save(10)
    watch()
    with monkeypatch.context() as patch:
        patch.setitem(runner.STAGES, "plan", ("", offline))
        drain(store)
    age(store, tables.jobs, "heartbeat", minutes=1)
    upkeep.sweep(store)
    drain(store)
    assert states() == [(10, "finished")]


def test_a_full_disk_uses_up_no_jobs_attempts(save, watch, store, states, stored, cli, monkeypatch):
    def fill(*_):
        patch.setattr(disk, "shortage", lambda _: "The disk is full.")
        raise RuntimeError("A library's own words for it.")

    save(10)
    watch()
    with monkeypatch.context() as patch:
        patch.setitem(runner.STAGES, "plan", ("", fill))
        drain(store)
        age(store, tables.jobs, "heartbeat", minutes=1)
        with pytest.raises(auditor.AuditorError, match="disk is full"):
            upkeep.sweep(store)
        outcome = cli("watch", "--once")
    assert (outcome.exit_code, "disk is full" in outcome.stderr) == (1, True)
    assert [(job.state, job.attempts) for job in stored("jobs")] == [("queued", 1)]
    drain(store)
    assert states() == [(10, "finished")]


def test_an_error_in_a_job_that_was_taken_away_is_logged_and_fails_nothing(
    save, watch, store, states, monkeypatch, caplog
):
    def wake_too_late(*_):
        age(store, tables.jobs, "heartbeat", minutes=1)
        upkeep.sweep(store)
        raise MissingPin("The pin was freed.")

    save(10)
    watch()
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "auditor"):
        patch.setitem(runner.STAGES, "plan", ("", wake_too_late))
        patch.setattr(Worker, "_beat", lambda *_: None)
        Worker(store).work("cpu")
    assert "is no longer this worker's" in caplog.text
    drain(store)
    assert states() == [(10, "finished")]


def test_a_run_keeps_to_the_device_that_it_began_on(save, watch, store, ask):
    save(10)
    watch()
    drain(store)
    with store.transaction() as db:
        workers.announce(db, "gpu", ["cuda"])
    save(20)
    watch()
    submissions.submit(store, str(save(10, run="new")), Request.of(load_config(TINY)), None, None)
    drain(store)
    status = ask("status")
    assert [audit["state"] for audit in status["audits"]] == ["finished", "finished", "queued"]
    assert {queue["name"]: queue["queued"] for queue in status["queues"]} == {
        "cuda": 1,
        "judge": 0,
        "cpu": 0,
    }


def test_a_watch_goes_quiet_unless_training_has_ended(database, save, watch, store, ask):
    def alerts_after(**time):
        age(store, tables.watches, "found_at", **time)
        drain(store)
        scheduler.release(store, None)
        upkeep.sweep(store)
        upkeep.sweep(store)
        return [(alert["kind"], alert["state"]) for alert in ask("alerts")["alerts"]]

    save(10)
    watch(every=1000)
    assert alerts_after(hours=2) == []
    assert alerts_after(hours=4) == [("quiet", "firing")]
    save(20)
    watch()
    assert alerts_after(hours=4) == [("quiet", "resolved")]
    save(1000)
    assert watch().state == "ended"
    assert alerts_after(days=9) == [("quiet", "resolved")]


@pytest.mark.parametrize(
    ("steps", "every", "taken", "expected"),
    [
        ([10, 20, 30, 40], 20, [], [20, 40]),
        ([0, 30, 60, 90, 120, 150, 210], 100, [], [0, 120, 210]),
        ([150, 180, 210], 100, [120], [210]),
        ([1, 2], None, [], [1, 2]),
    ],
)
def test_every_n_steps(steps, every, taken, expected):
    seen = [Sighting(step, "", "") for step in steps]
    assert [sighting.step for sighting in selection.wanted(seen, every, taken)] == expected


@pytest.mark.parametrize(
    ("step", "save_steps", "taken", "every", "expected"),
    [
        (40, 10, [], None, [10, 20, 30]),
        (45, None, [10, 20], None, []),
        (50, None, [10, 20], None, []),
        (60, None, [10, 20, 30], None, [40, 50]),
        (16, None, [1, 2, 4, 8], None, []),
        (50, None, [7, 20], None, []),
        (300, 30, [120], 100, [210]),
        (10**12, 1, [], None, list(range(10**12 - 100, 10**12))),
    ],
)
def test_gaps_are_the_steps_that_should_have_come(step, save_steps, taken, every, expected):
    new = Sighting(step, "", "", save_steps=save_steps)
    assert [gap.step for gap in selection.missing_before(new, [step], taken, every)] == expected


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["watch", "./nowhere", "--once"], "doesn't exist"),
        (["watch", "sft/checkpoint-10", "--once"], "is a single checkpoint"),
        (["watch", "sft", "--every", "0"], "must be from 1"),
        (["watch", "sft", "--suite", "nope"], 'Unknown suite "nope"'),
        (["watch", "--run", "sft"], "Give the folder"),
        (["submit", "sft/checkpoint-99"], "no such folder"),
        (["submit", "sft"], "has no weights"),
        (["submit", "sft/checkpoint-10", "--step", "-1"], "must be from 0"),
        (["cancel"], "Give audit ids"),
        (["retry", "99999999999999999999"], "no audit"),
        (["status", "nope"], 'Unknown run "nope"'),
    ],
    ids=str,
)
def test_bad_input_is_refused_and_stores_nothing(save, cli, stored, words, says):
    save(10)
    before, outcome = stored(), cli(*words)
    assert (outcome.exit_code, stored()) == (2, before)
    assert says in outcome.stderr
