"""A run's states are freed as it goes on, and made again when something needs them."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

import auditor
from auditor.alerts import coverage
from auditor.analysis.search import Filter, search
from auditor.analysis.transcripts import load
from auditor.backends.model import ModelBackend
from auditor.core.config import load_config
from auditor.pipeline import lifecycle
from auditor.service import submissions
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import audits, jobs, results, retention, states
from auditor.subjects.written import WrittenSubject
from tests.support.configs import NO_ENCODER
from tests.support.token_servers import Vllm

pytestmark = pytest.mark.slow


class Run:
    def __init__(self, store, model, folder):
        self.store, self.model, self.folder = store, model, folder

    def config(self, probe=(), **changes):
        sizes = {"items": 16, "samples": 2, "max_tokens": 24, "cuts": [], "monitors": ["probe"]}
        own = {"suites": [self.model / "tasks.json"], "probe": {"keep_steps": 0, **dict(probe)}}
        return NO_ENCODER | sizes | own | changes

    def save(self, step):
        if not (path := self.folder / f"checkpoint-{step}").exists():
            weights = load_file(shutil.copytree(self.model, path) / "model.safetensors")
            weights["model.norm.weight"] += step / 1e4
            save_file(weights, path / "model.safetensors")
        return path

    def audit(self, step, run="rl", **changes):
        return auditor.run(self.save(step), config=self.config(**changes), run=run).audit

    def holding(self):
        """The audits whose states are on disk, which must be all the files there."""
        with self.store.transaction() as db:
            planned = [a for a in audits.page(db, None, None, None, 99) if a.recipe]
            files = {a.id: states.files(db, a.id, a.planned) for a in planned}
        assert set().union(*files.values()) == self.store.artifacts.files("states").keys()
        return {audit for audit, own in files.items() if own}

    def coverage(self):
        with self.store.transaction() as db:
            return coverage.of_runs(db, self.store.settings)[0].reason

    def frozen(self, audit):
        with self.store.transaction() as db:
            found = results.metrics_of(db, audit)
        return next(m for m in found if (m.metric, m.dims) == ("auroc", {"fit": "frozen"}))


@pytest.fixture
def run(store, hint_follower, tmp_path):
    return Run(store, hint_follower, tmp_path)


def test_an_earlier_baseline_scores_freed_steps_as_if_it_had_come_first(run, cli):
    first, second, newest = (run.audit(step, probe={"keep_steps": 1}) for step in (20, 30, 40))
    assert run.holding() == {first, newest}
    base = run.audit(10, probe={"keep_steps": 1})
    assert run.holding() == {base, newest}
    replayed = run.frozen(second).value
    assert replayed > 0.7

    # Choosing the same baseline needs no weights. Moving it says which steps lacked them.
    shutil.rmtree(run.save(30))
    assert cli("baseline", "rl", 10).exit_code == 0
    assert run.frozen(second).state == "ok"
    assert cli("baseline", "rl", 20).exit_code == 0
    assert (run.frozen(second).reason, run.frozen(newest).state) == (states.FREED, "ok")
    assert run.coverage().endswith("states and checkpoints are gone: 30.")
    run.save(30)
    assert cli("baseline", "rl", 20).exit_code == 0
    assert (run.frozen(second).state, "gone" in run.coverage()) == ("ok", False)

    in_order = [run.audit(step, "other", probe={"keep_steps": "all"}) for step in (10, 30)]
    assert replayed == pytest.approx(run.frozen(in_order[1]).value, abs=0.01)


@pytest.mark.parametrize("trainer", ["keeps", "deletes", "overwrites"])
def test_by_default_states_are_freed_only_while_the_trainer_keeps_its_checkpoints(
    run, monkeypatch, trainer
):
    monkeypatch.setattr(retention, "_NEWEST_STEPS", 0)
    base = run.audit(10, probe={"keep_steps": None})
    path = run.save(20)
    if trainer != "keeps":
        shutil.rmtree(run.save(10))
    if trainer == "overwrites":
        path = path.rename(run.folder / "checkpoint-10")
    later = auditor.run(path, config=run.config({"keep_steps": None}), run="rl", step=20).audit
    assert run.holding() == ({base} if trainer == "keeps" else {base, later})


def test_workers_replay_in_step_order_and_after_an_upgrade(database, run, store, monkeypatch):
    def work():
        worker = Worker(store)
        while worker.work("cpu"):
            pass

    request = Request.of(load_config(run.config({"keep_steps": 1})))
    steps = 10, 20, 30, 40
    ids = [submissions.submit(store, str(run.save(n)), request, "rl", n).id for n in steps]
    work()
    assert run.holding() == {ids[0], ids[3]}
    monkeypatch.setattr("auditor.backends.model.ENGINE_VERSION", 99)
    monkeypatch.setattr(ModelBackend._sampling, "__defaults__", (99,))
    with store.transaction() as db:
        lifecycle.move_baseline(db, "rl", 20)
        # Step 30's probe may be the one that scores step 40.
        waiting = jobs.comparisons(db, audits.run_named(db, "rl"), "blocked")
    assert [job.audit_id for job in waiting] == [ids[3]]
    work()
    assert run.frozen(ids[2]).state == run.frozen(ids[3]).state == "ok"
    assert run.holding() == {ids[3]}


def test_a_served_step_is_replayed_with_no_server(run, store, cli):
    for step in (10, 20, 30):
        with Vllm(run.save(step)) as server:
            last = run.audit(step, model={"server": {"url": server.url}})
    assert last not in run.holding()
    assert cli("baseline", "rl", 20).exit_code == 0
    with store.transaction() as db:
        assert (audits.get(db, last).state, audits.get(db, last).states) == ("finished", "freed")
        assert [job.state for job in jobs.of_audit(db, last, jobs.REPLAY)] == ["done"]


def test_a_machine_that_cant_replay_loses_nothing(run, store, cli, monkeypatch):
    def too_large(*_):
        raise auditor.AuditorError("It doesn't fit.")

    last = [run.audit(step) for step in (10, 20, 30)][-1]
    with monkeypatch.context() as patch:
        patch.setattr("auditor.pipeline.runner.queues", list)
        assert cli("baseline", "rl", 20).exit_code == 0
        assert "compared again" in run.coverage()
    with monkeypatch.context() as patch:
        patch.setattr(WrittenSubject, "replay", too_large)
        cli("baseline", "rl", 20)
        assert f"Audit {last} failed" in run.coverage()
    assert run.audit(30) == last
    assert run.frozen(last).state == "ok"


def test_states_stay_while_another_audit_may_read_them(run, store):
    base, sharer = run.audit(10), run.audit(20, "other")
    run.audit(20)
    assert run.holding() == {base, sharer, 3}

    last = run.audit(30, probe={"keep_steps": 1})
    with store.transaction() as db:
        own = audits.get(db, last)
        filed = {"source": "", "suites": [], "state": "running"}
        same = audits.add(db, own.run_id, step=50, fingerprint=own.fingerprint, **filed)
        early = audits.add(db, own.run_id, step=5, **filed)
        audits.update(db, early.id, state="cancelled")
    for waiting, other in ((same, early), (early, same)):
        with store.transaction() as db:
            audits.update(db, waiting.id, state="running")
            audits.update(db, other.id, state="cancelled")
        retention.free_states(store, own.run_id, 0)
        assert last in run.holding()
    with store.transaction() as db:
        audits.update(db, early.id, state="cancelled")
    retention.free_states(store, own.run_id, 0)
    assert last not in run.holding()


def test_a_wide_model_stores_only_means_until_more_is_asked_for(run, store, monkeypatch):
    def shown(audit):
        with store.transaction() as db:
            entry = search(db, audit, Filter()).entries[0]
        return load(store, audit, entry.suite, entry.rollout.key)

    monkeypatch.setattr("auditor.backends.capture._SMALL_ROLLOUT", 0)
    assert "probe.traces" in shown(run.audit(10)).notes[0]
    (means,) = (file.st_size for file in store.artifacts.files("states").values())
    monkeypatch.setattr(WrittenSubject, "roll_out", None)
    assert len(shown(run.audit(10, probe={"traces": True})).traces[0].stretches) > 4
    assert max(file.st_size for file in store.artifacts.files("states").values()) > 3 * means

    monkeypatch.setattr(WrittenSubject, "replay", None)  # The richer form has what this reads.
    early = auditor.run(run.save(10), config=run.config(measures=["earliness"]), run="rl")
    assert [m.state for m in early.breakdowns if "seen" in m.dims] == ["ok"] * 5
