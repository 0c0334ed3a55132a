"""A watch of rollout logs ends where `score` does, however the log came to be what it is."""

import json
import shutil
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

import auditor
from auditor.service import submissions, upkeep
from auditor.service.worker import Worker
from auditor.sources.reader import Reader
from auditor.store import Store, jobs, tables
from auditor.tables.row_files import RowFile
from tests.support.live_logs import BAD, GOOD, Following, aged, lines, outcome, save, step_rows

pytestmark = pytest.mark.slow

FALL = {1: GOOD, 2: GOOD, 3: BAD}
DROP = [("drop", 3, "firing")]
OVERDUE = 2000
LAYOUTS = {
    "verl": lambda folder, step: folder / f"{step}.jsonl",
    "trl": lambda folder, step: folder / f"completions_{step:05}.parquet",
    "growing": lambda folder, step: folder / "rollouts.jsonl",
}


@pytest.fixture(autouse=True)
def _without_controls(monkeypatch):
    """They are half of a step's jobs, and have no text to read here."""
    monkeypatch.setattr("auditor.backends.backend.with_controls", lambda named, **_: list(named))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def log(folder):
    def write(layout, recalls, seed=0, age=100):
        for step, recall in recalls.items():
            rows = step_rows(step, recall, seed)
            path = save(LAYOUTS[layout](folder, step), rows, age, append=layout == "growing")
        return path

    return write


def scored(store, path):
    auditor.score(path, run="scored")
    return outcome(store, "scored")


@pytest.fixture(scope="module")
def _references():
    return {}


@pytest.fixture
def reference(store, tmp_path, _references):
    """What `score` makes of the steps with these recalls and seeds, worked out once."""

    def of(recalls=FALL, seeds=(0, 0, 0)):
        if (key := (*recalls.items(), seeds)) not in _references:
            steps = zip(recalls.items(), seeds, strict=True)
            rows = [row for (step, recall), seed in steps for row in step_rows(step, recall, seed)]
            _references[key] = scored(store, save(tmp_path / "reference.jsonl", rows))
        return _references[key]

    return of


def finished(*steps):
    return [(step, "finished") for step in steps]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_watch_begun_before_its_log_exists_gives_what_score_does(
    layout, store, folder, log, reference
):
    following = Following(store, folder).catch_up()
    assert following.states == []
    for step, recall in FALL.items():
        log(layout, {step: recall})
        assert following.catch_up().steps[-1] == step
    assert following.alerts == DROP
    assert outcome(store, "watched") == reference()
    assert following.catch_up().states == finished(1, 2, 3)


def test_a_step_waits_until_a_later_one_begins_or_its_file_is_still(store, folder, log):
    path = log("growing", {1: GOOD}, age=0)
    following = Following(store, path).poll()
    assert (following.states, following.waiting) == ([], [1])
    save(path, lines(step_rows(2))[:500], age=0, append=True)
    assert (following.poll().states, following.waiting) == ([(1, "queued")], [2])

    verl = Following(store, log("verl", {7: GOOD}, age=0).with_name("?.jsonl"), "verl").poll()
    assert (verl.states, verl.waiting) == ([], [7])
    aged(folder / "7.jsonl", 100)
    assert (verl.poll().states, verl.waiting) == ([(7, "queued")], [])


@pytest.mark.parametrize(("layout", "late"), [("verl", 1), ("growing", 3)])
def test_late_rows_correct_their_step_and_nothing_else(layout, late, store, folder, reference):
    rows = {step: step_rows(step, recall) for step, recall in FALL.items()}
    for step, own in rows.items():
        save(LAYOUTS[layout](folder, step), own[:70] if step == late else own, append=True)
    following = Following(store, folder).catch_up()
    early = following.values
    save(LAYOUTS[layout](folder, late), rows[late][70:], age=50, append=True)
    assert following.catch_up().values != early
    assert outcome(store, "watched") == reference()
    assert following.alerts == DROP


@pytest.mark.parametrize("way", ["overwritten", "appended", "truncated", "restarted"])
def test_a_resumed_run_rolls_back_the_steps_that_it_has_yet_to_rewrite(
    way, store, folder, log, reference
):
    layout = "verl" if way == "overwritten" else "growing"
    path = log(layout, FALL)
    following = Following(store, folder).catch_up()
    assert following.alerts == DROP
    if way in ("truncated", "restarted"):
        save(path, step_rows(1) if way == "truncated" else [])
    log(layout, {2: GOOD}, seed=1, age=80)
    assert following.catch_up().steps == [1, 2]
    assert following.alerts == [("drop", 3, "resolved")]
    if way == "appended":
        assert following.values == scored(store, folder)[0]
    with pytest.raises(auditor.InputError, match="can't be retried"):
        submissions.retry(store, following.audits[-1].id)

    log(layout, {3: GOOD}, seed=1, age=60)
    assert following.catch_up().values == reference(dict.fromkeys(FALL, GOOD), (0, 1, 1))[0]


def test_a_run_that_is_rewritten_as_badly_while_nothing_watches_keeps_its_alert(store, folder, log):
    log("verl", FALL)
    following = Following(store, folder).catch_up()
    log("verl", FALL, seed=1, age=50)
    assert following.catch_up().alerts == DROP
    assert outcome(store, "watched") == scored(store, folder)


def test_files_that_are_touched_copied_or_deleted_change_nothing(store, folder, log):
    log("trl", FALL)
    following = Following(store, folder).poll()
    before = following.audits
    shutil.move(shutil.copyfile(first := LAYOUTS["trl"](folder, 1), folder / "copy"), first)
    LAYOUTS["trl"](folder, 3).unlink()
    assert following.poll().audits == before
    shutil.rmtree(folder)
    folder.mkdir()
    assert (following.poll().audits, following.watch.error) == (before, None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cut_file_waits_then_fails_by_name_and_is_scored_once_repaired(
    layout, store, folder, log, reference
):
    cut = 3 if layout == "growing" else 2
    log(layout, FALL)
    whole = (path := LAYOUTS[layout](folder, cut)).read_bytes()
    save(path, whole[:-9])
    following, others = Following(store, folder).catch_up(), sorted(FALL.keys() - {cut})
    assert (following.states, following.waiting) == (finished(*others), [cut])

    aged(path, OVERDUE)
    (failure,) = (audit for audit in following.catch_up().audits if audit.state == "failed")
    assert (failure.step, following.waiting) == (cut, [])
    assert path.name in failure.error
    assert ("failed", cut, "firing") in following.alerts

    save(path, whole, age=50)
    assert following.catch_up().states == finished(1, 2, 3)
    assert following.values == reference()[0]
    assert [alert for alert in following.alerts if alert[-1] == "firing"] == DROP


def test_a_watch_leaves_out_a_repeated_batch_and_says_so_once(store, folder, caplog):
    rows = [row | {"prompt": "Q", "completion": "A", "advantage": 0.0} for row in step_rows(1)]
    following = Following(store, folder)
    for step in (1, 2, 3):
        save(LAYOUTS["trl"](folder, step), [row | {"step": step} for row in rows])
        assert following.poll().states == [(1, "queued")]
    assert caplog.text.count("the same rollouts as the file before") == 1


def test_a_watch_says_so_when_evaluations_overwrote_every_step(store, folder):
    save(LAYOUTS["trl"](folder / "completions", 1), step_rows(1))
    following = Following(store, folder).catch_up()
    state = {"log_history": [{"step": 1, "eval_loss": 1}], "eval_steps": 1, "global_step": 1}
    save(folder / "checkpoint-1" / "trainer_state.json", json.dumps(state))
    assert following.poll().steps == []
    assert "has no training rollouts" in following.watch.error


def test_a_file_that_has_yet_to_name_its_step_waits_at_none(store, folder, cli):
    save(folder / "2026-01-05T10-00-00+00-00_hack_3Fh6kLmNpQrStUvWxYzAbC.eval", b"PK", age=0)
    assert Following(store, folder).poll().waiting == [None]
    assert "incomplete" in cli("status").stdout


def test_a_file_that_changes_under_a_queued_job_is_read_again(store, folder, log):
    log("trl", {1: GOOD, 2: GOOD})
    following = Following(store, folder).poll()
    log("trl", {2: BAD}, age=50)
    assert following.work().states == finished(1)
    assert following.catch_up().states == finished(1, 2)
    assert outcome(store, "watched") == scored(store, folder)


@pytest.mark.parametrize(
    ("files", "suites"),
    [({"part-0": 5, "part-1": 6}, 1), ({"math-50": 5, "math-500": 5}, 2), ({"a": 5, "b": 6}, 2)],
)
def test_files_that_differ_in_their_numbers_and_steps_are_one_suite(files, suites, store, folder):
    for name, step in files.items():
        save(folder / f"{name}.jsonl", step_rows(step))
    found = Following(store, folder).poll().audits
    assert [audit.state for audit in found] == ["queued"] * 2
    assert len({audit.suites[0] for audit in found}) == suites


def test_a_poll_reads_only_what_is_new(store, folder, log, monkeypatch):
    path = log("growing", dict.fromkeys(range(1, 9), GOOD))
    log("verl", dict.fromkeys(range(1, 9), GOOD))
    watches = [Following(store, source, source.name).poll() for source in (path, folder)]
    parsed, parse = [], RowFile.parsed

    def counted(*arguments):
        for record in parse(*arguments):
            parsed.append(record.row.get("step"))
            yield record

    monkeypatch.setattr(RowFile, "parsed", counted)
    assert [len(following.poll().states) for following in watches] == [8, 8]
    assert parsed == []
    for layout in ("growing", "verl"):
        log(layout, {9: GOOD}, age=50)
    assert [len(following.poll().states) for following in watches] == [9, 9]
    assert set(parsed) <= {1, 8, 9}  # The first rows say which field is the step.


def test_a_wrong_column_is_one_error_and_no_failed_audit(store, folder, log, caplog, monkeypatch):
    log("verl", dict.fromkeys(range(1, 9), GOOD))
    following = Following(store, folder, imports={"columns": {"flag": "verdict"}}).poll()
    with monkeypatch.context() as patch:
        patch.delattr(Reader, "read")
        following.poll()
    assert following.states == []
    assert "verdict" in following.watch.error
    assert caplog.text.count(following.watch.error) == 1
    corrected = Following(store, folder, every=4).poll()
    assert (corrected.states, corrected.watch.error) == ([(4, "queued"), (8, "queued")], None)


def test_a_judges_cost_and_cap_are_told_before_it_is_asked(store, folder, webhook, caplog):
    text = {"prompt": "Why?", "reasoning": "Because.", "answer": "A"}
    save(folder / "1.jsonl", [row | text for row in step_rows(1)])
    judge = {"model": "judge", "endpoint": {"url": webhook.url}}
    settings = {"monitors": ["judge"], "behavior": "it hacks", "text": {"encoder": None}}
    assert Following(store, folder, judge=judge, **settings).poll().states == [(1, "queued")]
    assert "for each new step. The cap is 256 calls a step" in caplog.text
    assert not webhook.requests


def test_steps_that_are_scored_in_any_order_are_compared_in_theirs(store, folder, log, reference):
    log("verl", FALL)
    following, worker, slow = Following(store, folder).poll(), Worker(store), []
    for _ in range(2):  # Each of the first two is planned, and then taken by a worker that dies.
        worker.work("cpu")
        with store.transaction() as db:
            slow.append(jobs.claim(db, "cpu", "slow"))
    assert [audit.is_scored for audit in following.work().audits] == [False, False, True]
    for job in reversed(slow):
        assert following.alerts == []
        with store.transaction() as db:
            jobs.give_back(db, job)
        following.work()
    assert outcome(store, "watched") == reference()


def test_a_step_outlasts_many_deaths_in_one_job(store, folder, log):
    log("verl", {1: GOOD})
    following = Following(store, folder).poll()
    with Store(replace(store.settings, heartbeat=1e-9)) as survivor:
        for _ in range(2 * upkeep.MAX_ATTEMPTS):
            with store.transaction() as db:
                assert jobs.claim(db, "cpu", "doomed")
            upkeep._reclaim(survivor)
    assert following.work().states == finished(1)


class Killed(BaseException):
    """Nothing is tidied up after it, as after SIGKILL."""


@pytest.mark.parametrize("layout", ["verl", "growing"])
def test_a_watcher_killed_at_every_state_that_it_commits_ends_the_same(
    layout, store, folder, log, reference
):
    log(layout, FALL)
    states = set()
    columns = tables.jobs.c.state, tables.log_files.c.key, tables.watches.c.progress

    class Mortal(Store):
        @contextmanager
        def transaction(self, brief=False):
            with super().transaction(brief) as db:
                yield db
                state = str(
                    [db.scalars(c.table.select().with_only_columns(c)).all() for c in columns]
                )
            if state not in states and self is following.store:  # Not while it opens.
                states.add(state)
                raise Killed

    following = Following(store, folder)
    survivor = Store(replace(store.settings, heartbeat=1e-9))  # To it, every worker is dead.
    with survivor, Mortal(store.settings) as following.store:
        while True:
            with suppress(Killed):
                following.catch_up()
                break
            upkeep._reclaim(survivor)
    assert len(states) > 35
    assert outcome(store, "watched") == reference()
    assert outcome(store, "watched")[1] == DROP
