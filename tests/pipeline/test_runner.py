"""Commands that are killed, overtaken or restored, on logs whose monitor goes blind at step 2."""

import random
import shutil
import signal
import sys

import pytest
from sqlalchemy import text

import auditor
from auditor.alerts.stalls import stalled_runs
from auditor.core.errors import Terminated
from auditor.pipeline import runner
from auditor.service import upkeep
from tests.support.configs import NO_ENCODER
from tests.support.servers import until
from tests.support.training import firing

pytestmark = pytest.mark.slow

_HANGING = """
import pathlib, sys, time, auditor
from auditor.pipeline import runner
runner.STAGES["score"] = "", lambda *_: (pathlib.Path("hanging").touch(), time.sleep(600))
auditor.score(sys.argv[1], run="rl", config={"text": {"encoder": None}, "measures": []})
"""


@pytest.fixture
def flags(write):
    def log(step):
        rows = (f"{n},{n % 2},{int(n % 2 and step < 2)}\n" for n in range(120))
        return write(f"step_{step}.csv", "id,behavior,flag\n" + "".join(rows))

    return log


@pytest.fixture
def chains(write):
    """From step 2, the telltale word is another, which only a frozen monitor can show."""

    def log(step):
        rng, word = random.Random(step), "cheat" if step < 2 else "peek"
        acts = [(item, rng.random() < 0.5) for item in range(60) for _ in range(2)]
        rows = [f"{item},{act},I will {word if act else 'work'}." for item, act in acts]
        return write(f"step_{step}.csv", "\n".join(["id,behavior,reasoning", *rows]))

    return log


@pytest.fixture
def states(ask):
    return lambda: [(a["step"], a["state"], a["is_baseline"]) for a in ask("status")["audits"]]


@pytest.fixture
def before(monkeypatch):
    """Has something happen, once, as a stage is about to run."""

    def arrange(stage, happen):
        label, usual = runner.STAGES[stage]

        def instead(*arguments):
            monkeypatch.setitem(runner.STAGES, stage, (label, usual))
            happen()
            return usual(*arguments)

        monkeypatch.setitem(runner.STAGES, stage, (label, instead))

    return arrange


def score(*logs):
    return [auditor.score(log, run="rl", config=NO_ENCODER) for log in logs][-1]


def test_the_next_audit_takes_over_from_a_killed_command_and_not_before(
    database, store, processes, flags, states, tmp_path, ask
):
    first = processes.start("-c", _HANGING, flags(0), program=sys.executable)
    until(lambda: (tmp_path / "hanging").exists() or first.poll() is not None)
    score(flags(1))
    upkeep.sweep(store)
    assert states() == [(0, "running", True), (1, "finished", False)]
    processes.signal(first, signal.SIGKILL)
    first.wait()
    assert [own["state"] for own in ask("alerts")["coverage"]] == ["stalled"]
    score(flags(2))
    assert states() == [(0, "failed", False), (1, "finished", True), (2, "finished", False)]
    assert sorted(alert[:2] for alert in firing(store)) == [("drop", 2), ("failed", 0)]
    score(flags(0))
    assert firing(store) == [("drop", 2, 0)]


@pytest.mark.parametrize(
    ("error", "state", "kinds"),
    [
        (Terminated, "stalled", ["failed"]),
        (MemoryError, "stalled", ["failed"]),
        (KeyboardInterrupt, "warming_up", []),
    ],
)
def test_a_command_that_ends_early_leaves_its_step_on_show(
    store, flags, before, ask, error, state, kinds
):
    def end():
        raise error

    score(flags(0))
    before("score", end)
    with pytest.raises(error):
        score(flags(1))
    assert ask("alerts")["coverage"][0]["state"] == state
    with store.transaction() as db:
        assert bool(stalled_runs(db, store.settings)) == (state == "stalled")
    score(flags(0).rename("step_2.csv"))
    found = ask("alerts")
    assert [alert["kind"] for alert in found["alerts"] if alert["state"] == "firing"] == kinds
    assert found["coverage"][0]["state"] == "watching"
    assert "Steps left unaudited: 1." in found["coverage"][0]["reason"]


def test_a_step_that_is_yet_to_be_compared_is_not_called_watched(flags, before, ask):
    score(flags(0))
    seen = []
    before("compare", lambda: seen.extend(ask("alerts")["coverage"]))
    score(flags(2))
    assert [own["state"] for own in seen] == ["warming_up"]


def test_a_slow_command_holds_no_alert_up_and_ends_as_the_reference(store, flags, before):
    def overtake():
        score(flags(1), flags(2))
        assert firing(store) == [("drop", 2, 1)]

    before("score", overtake)
    score(flags(0))
    assert firing(store) == [("drop", 2, 0)]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_command_that_lost_its_session_goes_on(database, store, flags, before, states):
    def cut_off():
        own = "locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = "
        query = f"SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE {own}"
        with store.transaction() as db:
            db.execute(text(f"{query}current_database())"))
        upkeep.sweep(store)
        assert states() == [(0, "failed", False)]

    before("monitor", cut_off)
    score(flags(0), flags(2))
    assert firing(store) == [("drop", 2, 0)]


def test_an_earlier_step_becomes_the_frozen_monitor_of_those_after_it(store, chains, stored):
    score(chains(3), chains(2))
    assert firing(store) == []
    score(chains(0))
    assert firing(store) == [("drift", 2, 0)]
    assert stored("frozen_fits") == []


def test_fits_that_a_restore_left_out_are_made_again(store, chains, before, home):
    def lose():
        shutil.rmtree(home / "artifacts")

    score(chains(0))
    before("monitor", lose)
    with pytest.raises(auditor.AuditorError, match="is missing: it was pruned, or left out"):
        score(chains(2))
    score(chains(2))
    assert firing(store) == [("drift", 2, 0)]


def test_a_frozen_fit_that_cannot_be_made_again_gives_way(store, chains, home):
    score(chains(0))
    shutil.rmtree(home / "artifacts")
    with store.transaction() as db:
        db.execute(text("DELETE FROM grades"))
    (lost,) = (
        m for m in score(chains(1)).breakdowns if (m.metric, m.dims) == ("auroc", {"fit": "frozen"})
    )
    assert "is missing" in lost.reason
    score(chains(2))
    assert ("drift", 2) in [alert[:2] for alert in firing(store)]
