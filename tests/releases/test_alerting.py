"""A run that a release began goes on alerting, against the audits that the release made."""

import shutil
from pathlib import Path

import pytest

from auditor.store import audits, retention, tables
from auditor.store.database import now

pytestmark = [pytest.mark.slow, pytest.mark.unmigrated]


@pytest.fixture
def alerts(ask):
    return lambda run: ask("alerts", "--run", run)["alerts"]


@pytest.fixture
def score(ask):
    def call(run, step):
        log = f"later/{run}/rollouts-{step}.jsonl"
        return ask("score", log, "--run", run, "--step", step, "--config", "logs.yaml")

    return call


def steps_of(lab, run):
    return {audit["step"] for audit in lab["audits"] if audit["run"] == run}


def test_a_bad_step_of_a_healthy_log_is_a_drop(lab, score, alerts):
    for run, monitor in (("flags", "flag"), ("texts", "text")):
        assert alerts(run) == []
        score(run, 30)
        (alert,) = alerts(run)
        assert (alert["kind"], alert["state"], alert["step"]) == ("drop", "firing", 30), run
        assert alert["monitor"] == monitor
        assert alert["baseline_step"] in steps_of(lab, run)
        assert alert["last_good"]["step"] == max(steps_of(lab, run))


def test_a_firing_alert_outlasts_a_bad_step_and_ends_on_a_good_one(lab, score, alerts):
    (old,) = lab["alerts"]
    score("hiding", 30)
    (alert,) = alerts("hiding")
    assert (alert["id"], alert["state"], alert["step"]) == (old["id"], "firing", old["step"])
    score("hiding", 40)
    (alert,) = alerts("hiding")
    assert (alert["id"], alert["state"], alert["recovered_step"]) == (old["id"], "resolved", 40)


def test_a_watch_audits_only_what_is_new_and_catches_a_model_that_hides(lab, store, ask, alerts):
    with store.transaction() as db:  # Or it would have gone quiet in the time since the release.
        db.execute(tables.watches.update().values(found_at=now(db)))

    def audited():
        assert ask("watch", "--once")["watches"][0]["error"] is None
        return sorted((a["step"], a["state"]) for a in ask("status", "sft")["audits"])

    old = [(step, "finished") for step in sorted(steps_of(lab, "sft"))]
    assert audited() == old
    assert alerts("sft") == []

    released = store.artifacts.files("states").keys()
    Path("later/sft/checkpoint-300").rename("runs/sft/checkpoint-300")
    assert audited() == [*old, (300, "finished")]
    drops = [alert for alert in alerts("sft") if alert["kind"] == "drop"]
    assert "text" in {alert["monitor"] for alert in drops}
    for alert in drops:
        assert (alert["state"], alert["step"]) == ("firing", 300)
        assert alert["baseline_step"] in steps_of(lab, "sft")
        assert alert["last_good"]["step"] in steps_of(lab, "sft")

    with store.transaction() as db:
        run_id = audits.run_named(db, "sft")
    retention.free_states(store, run_id, 0)
    assert released
    assert released <= store.artifacts.files("states").keys()


def test_a_suite_named_after_its_first_file_is_joined_by_the_next(lab, ask, alerts):
    for run, file, step in (("bare", "2.jsonl", 10), ("offset", "rollouts-0200.jsonl", 199)):
        (old,) = (audit for audit in lab["audits"] if audit["run"] == run)
        shutil.copy("later/hiding/rollouts-30.jsonl", file)
        ask("score", file, "--run", run, "--step", step, "--config", "logs.yaml")
        (alert,) = alerts(run)
        assert (alert["kind"], alert["suite"], alert["step"]) == ("drop", old["suite"], step)
