"""Cancelling, retrying and failing lose no alert."""

import shutil
from datetime import timedelta

import pytest

from auditor.core.errors import InputError
from auditor.pipeline import runner
from auditor.service import submissions, upkeep
from auditor.service.worker import Worker
from auditor.store import tables
from auditor.store.database import now
from tests.support.training import DROP

pytestmark = pytest.mark.slow


@pytest.fixture
def fail(training, monkeypatch):
    """Does what is queued, with a stage that fails."""

    def refuse(*_):
        raise InputError("Out of memory.")

    def at(stage):
        with monkeypatch.context() as patch:
            patch.setitem(runner.STAGES, stage, ("", refuse))
            training.work()

    return at


def test_the_first_step_is_the_reference_once_it_is_retried(database, training, store):
    for step in (10, 30, 40):
        training.save(step)
    training.poll()
    submissions.cancel(store, 1)
    training.work()
    submissions.retry(store, 1)
    assert (training.baseline.step, training.firing) == (30, [])
    training.work()
    assert (training.baseline.step, training.firing) == (10, DROP)
    assert {audit.state for audit in training.audits} == {"finished"}


def test_only_the_user_moves_a_baseline_that_the_user_chose(training, cli):
    training.queue(20, 30)
    training.work()
    assert cli("baseline", "sft", 20).exit_code == 0
    training.queue(10)
    training.work()
    assert (training.baseline.step, training.firing) == (20, [("drop", 30, 20)])


def test_an_audit_with_scores_is_compared_whatever_is_cancelled(training, store, cli):
    training.queue(10)
    while not training.baseline.is_scored:
        Worker(store).work("cpu")
    assert "has its scores already" in cli("cancel", 1).stderr
    assert cli("cancel", "--run", "sft").exit_code == 0
    training.queue(30)
    training.work()
    assert training.firing == DROP


def test_a_baseline_that_could_not_be_compared_gives_way_until_it_is(training, store, fail, cli):
    training.queue(10)
    fail("compare")
    training.queue(20, 30)
    training.work()
    assert training.firing == [("drop", 30, 20), ("failed", 10, None)]
    assert "Retry it first" in cli("baseline", "sft", 10).stderr
    submissions.retry(store, 1)
    training.work()
    assert training.firing == DROP


@pytest.mark.parametrize("is_polled", [False, True])
def test_a_repaired_checkpoint_is_read_afresh(training, store, home, is_polled):
    training.save(10)
    settings = training.save(30) / "config.json"
    whole = settings.read_text()
    settings.write_text('{"unknown": 1}')
    settings.with_name("trainer_state.json").touch()
    training.poll()
    training.work()
    assert training.firing == [("failed", 30, None)]
    settings.write_text(whole)
    settings.with_name("trainer_state.json").touch()
    if is_polled:
        training.poll()
    submissions.retry(store, 2)
    training.work()
    training.poll()
    assert training.firing == DROP
    assert [a.step for a in training.audits if a.state != "duplicate"] == [10, 30]
    assert not list(home.glob("pins/*"))


def test_a_checkpoint_that_is_repaired_after_planning_gets_a_new_audit(training, store, fail):
    training.submit(training.save(30, is_good=True))
    fail("exchange")
    training.queue(10)
    training.save(30)
    assert submissions.retry(store, 1).id == 3
    training.work()
    assert training.firing == DROP


def test_a_cancelled_audit_outlasts_rotation_for_a_day(training, store, cli, home):
    training.queue(*range(10, 90, 10))
    for audit in training.audits:
        submissions.cancel(store, audit.id)
    shutil.rmtree(training.folder / "sft")
    assert [a.step for a in training.audits if a.pin] == [10, 40, 50, 60, 70, 80]
    assert cli("retry", 1, 4).exit_code == 0
    training.work()
    assert training.firing == [("drop", 40, 10)]
    with store.transaction() as db:
        db.execute(tables.audits.update().values(finished_at=now(db) - timedelta(days=2)))
    upkeep.sweep(store)
    assert not list(home.glob("pins/*"))
    assert "Its pin is gone, and" in cli("retry", 5).stderr


def test_a_failure_fires_until_its_own_step_is_retried_or_dismissed(training, fail, cli, ask):
    training.queue(25, 30)
    fail("plan")
    training.queue(5)
    fail("plan")
    training.queue(10, 40)
    training.work()
    assert training.firing == [("drop", 40, 10), ("failed", 5, None), ("failed", 25, None)]
    (shared,) = (alert for alert in ask("alerts")["alerts"] if alert["step"] == 25)
    assert "`auditor cancel 1 2` dismisses" in shared["message"]
    cli("cancel", 1, 3)
    (left,) = (alert for alert in ask("alerts")["alerts"] if alert["id"] == shared["id"])
    assert (left["state"], left["step"]) == ("firing", 30)
    cli("retry", 2)
    training.work()
    assert training.firing == DROP


def test_a_database_restored_alone_rebuilds_its_files_or_names_them(training, fail, cli, home):
    training.queue(10, 20)
    fail("score")
    training.queue(30)
    for lost in (home / "artifacts", home / "pins", training.path(20)):
        shutil.rmtree(lost)
    training.work()
    assert "a retry makes it again" in training.audits[2].error
    said = cli("retry", "--run", "sft").stderr
    assert f"{home / 'artifacts'} and its pin are gone, and {training.path(20)} has" in said
    cli("cancel", 2)
    training.work()
    assert training.firing == DROP
