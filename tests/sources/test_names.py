"""Where `auditor score` files a log, given its name and the run's earlier files."""

from pathlib import Path

import pytest

import auditor
from auditor.sources.names import Filed, Name, suite_of
from auditor.store import audit_list, audits, looks
from auditor.store.tables import audits as audit_rows


def suites(*files, stored=()):
    """Of files that are scored in turn, each with a --step or with a list of its rows' steps."""
    filed, found = [Filed(Name.of(Path(f"{n}.csv")), *rest) for n, *rest in stored], []
    for stem, given in files:
        name, by_column = Name.of(Path(f"{stem}.jsonl")), isinstance(given, list)
        steps = given if by_column else [given]
        found.append(suite_of(name, steps, by_column, filed))
        filed += [Filed(name, step, found[-1]) for step in steps]
    return found


@pytest.mark.parametrize(
    ("file", "base", "step"),
    [
        ("10.jsonl", "", 10),
        ("0007.jsonl.gz", "", 7),
        ("Step-7.csv", "", 7),
        ("global_step_40.jsonl", "", 40),
        ("val_ckpt200.jsonl", "val", 200),
        ("iter=3-qwen2.5.jsonl", "qwen2.5", 3),
        ("math-epoch-2-step-100-hard.jsonl", "math-hard", 100),
        ("gsm8k.jsonl", "gsm8k", None),
        ("math-500.jsonl", "math-500", None),
        ("multistep-3.jsonl", "multistep-3", None),
        ("step-2k.jsonl", "step-2k", None),
        ("epoch-0.5.jsonl", "epoch-0.5", None),
        ("20250101120000.jsonl", "20250101120000", None),
    ],
)
def test_only_a_plain_step_is_read_from_a_name(file, base, step):
    name = Name.of(Path(file))
    assert (name.base, name.step) == (base, step)


@pytest.mark.parametrize(
    ("files", "suite"),
    [
        ([("1", 0), ("10", 5), ("step-7", 300), ("checkpoint-2", 400)], "imported"),
        ([("1", [1]), ("2", [2])], "imported"),
        ([("val_epoch_1", 50), ("val_epoch_2", 100), ("val", 150)], "val"),
        ([("rollouts-0100", 99), ("rollouts-0200", 199), ("rollouts-1000", 999)], "rollouts"),
        ([("rollouts-100", [100]), ("rollouts-200", [200])], "rollouts"),
        ([("rollouts100", 100), ("rollouts200", 200)], "rollouts"),
        ([("rl1", 1), ("rl2", 2), ("rl100", 100)], "rl1"),
        ([("part-2", 80), ("part-3", 120), ("part-1", 40), ("part-2", 80)], "part-2"),
        ([("part-1", [0, 1, 2]), ("part-2", [3, 4]), ("part-3", [5])], "part-1"),
        ([("steps-0-9", [0, 9]), ("steps-10-19", [10, 19])], "imported"),
        ([("rl-2025-01-31", 10), ("rl-2025-02-01", 20)], "rl-2025-01-31"),
        ([("qwen3", 3), ("qwen3", 4)], "qwen3"),
        ([("math-500", 400), ("math-500", 500), ("math-500", 600)], "math-500"),
        ([("math-500", 500), ("math-500", 600)], "math"),
    ],
)
def test_a_file_for_each_step_is_one_series(files, suite):
    assert suites(*files) == [suite] * len(files)


@pytest.mark.parametrize(
    "stems",
    [
        ("math-500", "math-100"),
        ("math-100", "math-500"),
        ("qwen2", "qwen3"),
        ("gsm8k", "gsm1k"),
        ("shard-00", "shard-01"),
        ("math-100-step-{}", "math-500-step-{}"),
        ("math-100-{}", "math-500-{}"),
        ("math-500-1{}", "math-100-1{}"),
    ],
)
@pytest.mark.parametrize("steps", [(0, 1, 2, 3), (100, 200, 500), (2, 3, 100)])
def test_two_logs_at_each_step_are_two_series(stems, steps):
    found = suites(*[(stem.format(step), step) for step in steps for stem in stems])
    assert found[0] != found[1]
    assert found == found[:2] * len(steps)


@pytest.mark.parametrize(
    "files",
    [
        [("math-500", 0), ("math-100", 10)],
        [("math-100", 0), ("math-100", 10), ("math-500", 20)],
        [("math-100", 100), ("math-100", 200), ("math-500", 500)],
        [("seed-1", [0, 1, 2]), ("seed-2", [2, 3, 4])],
        [("aime24", 0), ("aime25", 10)],
        [("math-100-step-1", 1), ("math-500-step-2", 2)],
    ],
)
def test_a_log_that_starts_later_is_its_own_series(files):
    *earlier, last = suites(*files)
    assert last not in earlier


@pytest.mark.parametrize(
    ("stored", "file"),
    [
        (("1", 0, "1"), ("2", 10)),
        (("step-7", 0, "step-7"), ("step-8", 8)),
        (("checkpoint-100", 100, "checkpoint"), ("checkpoint-200", 200)),
        (("rollouts-0100", 100, "rollouts-0100"), ("rollouts-0200", [200])),
        (("rl1", 1, "rl"), ("rl2", 2)),
        (("qwen3", 3, "qwen"), ("qwen3", 4)),
    ],
)
def test_a_stored_suite_keeps_its_name(stored, file):
    assert suites(file, stored=[stored]) == [stored[2]]


def test_a_suite_that_the_user_named_is_not_joined_unasked():
    assert suites(("2", 2), stored=[("1", 1, "hacks")]) == ["imported"]


def labels(path, caught=True):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    rows = [f"{n},{n % 2},{n % 2 * caught}" for n in range(120)]
    path.write_text("\n".join(["id,behavior,flag", *rows]))
    return path


@pytest.mark.slow
def test_a_folder_of_steps_needs_no_options_to_alert(ask):
    files = labels("grpo/1.csv"), labels("grpo/step-7.csv"), labels("grpo/10.csv", caught=False)
    filed = [ask("score", file) for file in files]
    assert [(f["run"], f["step"]) for f in filed] == [("grpo", 1), ("grpo", 7), ("grpo", 10)]
    (alert,) = ask("alerts")["alerts"]
    assert (alert["kind"], alert["suite"], alert["step"]) == ("drop", "imported", 10)


def test_options_and_a_step_column_come_before_the_name(write):
    result = auditor.score(labels("val-step-7.csv"), step=0)
    assert (result.run, result.step, result.metrics[0].suite) == ("val", 0, "val")
    result = auditor.score(write("7.csv", "id,flag,step\n1,0,3\n"), run="rl", suite="own")
    assert (result.run, result.step, result.metrics[0].suite) == ("rl", 3, "own")


def test_a_guess_is_announced_and_a_dry_run_makes_the_same(database, ask, caplog):
    ask("score", labels("part-1.csv"), "--run", "rl", "--step", 40)
    later = "score", labels("part-2.csv", caught=False), "--run", "rl", "--step", 80
    assert ask(*later, "--dry-run")["suites"][0]["suite"] == "part-1, step 80"
    assert 'part-2 continues the suite "part-1"' in caplog.text
    ask(*later)
    assert [alert["step"] for alert in ask("alerts")["alerts"]] == [80]


def test_a_dry_run_makes_no_home(ask, home):
    ask("score", labels("1.csv"), "--dry-run")
    assert not (home / "auditor.sqlite").exists()


def test_a_long_run_costs_no_more_to_look_at_and_still_shows_a_rare_suite(store):
    def work(run, length):
        with store.transaction() as db:
            run_id, done = audits.ensure_run(db, run), {"state": "finished"}
            rare = audits.add(db, run_id, step=0, source="val-1.csv", suites=["val-1"], **done)
            looks.set_baseline(db, run_id, "val-1", rare)
            shared = done | {"run_id": run_id, "suites": ["imported"]}
            rows = [shared | {"step": n, "source": f"{n}.csv"} for n in range(1, length)]
            db.execute(audit_rows.insert(), rows)
            ticks, sqlite = [], db.connection.driver_connection
            sqlite.set_progress_handler(lambda: ticks.append(1), 10)
            assert ("val-1.csv", 0, "val-1") in audit_list.around(db, run, length)
            sqlite.set_progress_handler(None, 0)
        return len(ticks)

    assert 0 < work("long", 5000) < 1.5 * work("short", 500)
