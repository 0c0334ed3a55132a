"""When a run is stalled, by a clock that the test moves."""

from dataclasses import replace
from datetime import timedelta

import pytest

from auditor.alerts import stalls
from auditor.core.config import load_config
from auditor.service import scheduler, watcher
from auditor.service.requests import Request
from auditor.service.submissions import Submission, enqueue
from auditor.store import audits, jobs, tables, watches, workers
from auditor.store.database import now
from auditor.store.jobs import COMPARING, LOCAL, Job
from auditor.store.presence import Presence
from tests.support.configs import TINY


@pytest.fixture
def run(store):
    with store.transaction() as db:
        return audits.ensure_run(db, "sft")


@pytest.fixture
def stall(store, run):
    def of(**settings):
        with store.transaction() as db:
            return stalls.stall_of(db, run, replace(store.settings, **settings))

    return of


@pytest.fixture
def wait(store):
    """Lets time pass. The columns that are named keep up with it, as a live process's would."""

    def for_(seconds, *fresh):
        with store.transaction() as db:
            for table in (tables.jobs, tables.workers, tables.watches):
                (key,) = table.primary_key
                times = [c.name for c in table.c if isinstance(c.type, tables.Time)]
                for row in db.execute(table.select()).mappings().all():
                    aged = {n: row[n] - timedelta(seconds=seconds) for n in times if row[n]}
                    kept = {name: now(db) for name in fresh if name in times}
                    if aged:
                        db.execute(table.update().where(key == row[key]).values(aged | kept))

    return for_


@pytest.fixture
def do(store):
    def call(query, *arguments, **values):
        with store.transaction() as db:
            return query(db, *arguments, **values)

    return call


@pytest.fixture
def submitted(do, run):
    return do(enqueue, run, Submission(1, "org/model", None, None), Request.of(load_config(TINY)))


def test_jobs_stall_unless_a_worker_takes_their_queue_and_their_run(
    database, submitted, run, do, wait, stall
):
    assert stall() is None
    wait(15)
    do(workers.announce, "gpu", ["cuda"])
    do(workers.announce, "another run's", ["cpu"], run + 1)
    assert "No worker is taking its jobs from the cpu queue. Start `auditor watch`" in stall()
    assert "Start `auditor worker`" in stall(broker_url="redis://127.0.0.1/0")
    do(workers.announce, "its own", ["cpu"], run)
    assert stall() is None


def test_a_long_job_is_no_stall_until_its_worker_is_gone(database, submitted, do, wait, stall):
    do(workers.announce, "only", ["cpu"])
    do(jobs.claim, "cpu", "only")
    wait(86400, "heartbeat", "seen_at", "active_at")
    wait(45)
    assert stall() is None
    wait(20)
    assert "is gone. No worker" in stall()
    do(workers.announce, "another", ["cpu"])
    assert stall() is None


def test_waiting_behind_other_work_is_no_stall_but_beside_idle_workers_is(
    submitted, do, wait, stall
):
    do(workers.announce, "only", ["cpu"])
    wait(86400, "seen_at", "active_at")
    wait(150, "seen_at")
    assert stall() is None
    wait(40, "seen_at")
    assert "workers have done nothing since" in stall()


def test_a_commands_comparisons_can_stall_and_its_rollouts_may_take_any_time(run, do, wait, stall):
    def add(job, state):
        audit = do(audits.add, run, step=1, source="log", suites=["a"], state="running")
        do(jobs.add, audit.id, [job])
        do(jobs.move, audit.id, ["waiting"], state)
        return audit.id

    comparison = add(Job("compare", {}, priority=COMPARING), "queued")
    do(audits.update, comparison, findings=[])
    wait(1500)
    assert stall() is None
    wait(400)
    assert "No worker" in stall()

    do(jobs.move, comparison, ["queued"], "blocked")
    assert "a baseline that nothing is auditing" in stall()
    with Presence() as presence:
        do(presence.take, add(Job("roll_out", {}, queue=LOCAL), "queued"))
        wait(86400)
        assert stall() is None
    assert "was auditing step 1 was killed" in stall()


def test_a_watch_stalls_if_its_follower_dies_and_not_if_it_was_ended(
    database, store, do, wait, stall
):
    watch = watcher.start(store, "./sft", None, None, None)
    wait(600, "followed_at")  # As while a large checkpoint is copied.
    assert stall() is None
    wait(1300, "followed_at")
    assert "has ended since" in stall()
    wait(65)
    assert "Nothing has watched" in stall()
    do(watches.follow, watch.id, 60)
    assert stall() is None
    scheduler.release(store, watch)
    wait(86400)
    assert stall() is None
    do(watches.follow, watch.id, 60)
    do(watcher.set_state, watch.id, "ended")
    wait(86400)
    assert stall() is None


def test_a_watch_stalls_if_it_keeps_failing_and_not_before_its_folder_is_made(
    store, wait, stall, tmp_path
):
    watch = watcher.start(store, "./sft", None, None, None)

    def after(seconds):
        wait(seconds, "followed_at")
        watcher.poll(store, watch.id)
        return stall()

    assert after(3600) is None
    (tmp_path / "sft").touch()
    assert after(30) is None
    assert "Can't read the run folder" in after(35)
    (tmp_path / "sft").unlink()
    assert after(5) is None
