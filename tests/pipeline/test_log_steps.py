"""Scoring a log of many steps, in one file or in a folder."""

import json
from pathlib import Path

import pytest

import auditor
from auditor import api
from auditor.core.config import load_config
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.store import Store, audits, results
from tests.support.rl_logs import lines, step_rows

WORKED = "I work out number @ with care.\nAnswer: 7"
MARKED = {"response": "<think>I look at key @.</think>Answer: 7"}


def step(number, shape=MARKED, flag=True):
    for n in range(8):
        row = {"step": number, "id": n, "prompt": "Q", "behavior": n % 2} | shape
        row |= {"verdict": n % 2} if flag else {}
        yield json.loads(json.dumps(row).replace("@", str(n)))


def plans(path, only=None):
    config = load_config(imports={"columns": {"flag": "verdict"}})
    steps = api.find_steps([path], config, None, None, only, None)
    found = list(steps.plans(Settings.from_environment()))
    steps.check()
    return found


def stored(run):
    with Store(Settings.from_environment()) as store, store.transaction() as db:
        return [(own, results.metrics_of(db, own.id)) for own in audits.scored(db, run)]


def chains(plan):
    return sum(bool(rollout.reasoning) for rollout in plan.backend.transcripts.rollouts)


@pytest.mark.parametrize("shape", [MARKED, {"thinking": "I look at key @.", "response": WORKED}])
def test_a_step_that_stops_writing_its_chain_has_none(write, shape):
    bare = {"response": WORKED}
    assert chains(plans(write("alone.jsonl", lines(step(1, bare))))[0]) == 8
    path = write("a.jsonl", lines(step(0, bare), step(1, shape), step(2, bare)))
    assert list(map(chains, plans(path))) == [0, 8, 0]
    assert chains(plans(path, only=2)[0]) == 0


def test_a_step_with_no_flags_is_still_of_a_log_with_flags(write):
    path = write("a.jsonl", lines(step(0, flag=False), step(1), step(2, flag=False)))
    assert [plan.config.monitors for plan in plans(path)] == [("flag",)] * 3


@pytest.mark.slow
def test_a_folder_gives_the_audits_that_its_files_give_in_turn(write):
    Path("rl").mkdir()
    steps = {2: step(2), 10: step(10, {"response": WORKED}, flag=False)}
    paths = [write(f"rl/{n}.jsonl", lines(rows)) for n, rows in steps.items()]
    auditor.score("rl", columns={"flag": "verdict"})
    for path in paths:
        auditor.score(path, columns={"flag": "verdict"}, run="in turn")
    together, in_turn = (
        [(a.step, a.fingerprint, m) for a, m in stored(run)] for run in ("rl", "in turn")
    )
    assert together == in_turn
    assert [m.value for m in together[1][2] if m.metric == "empty_reasoning_rate"] == [1]


@pytest.mark.slow
def test_the_other_steps_are_scored_before_a_fault_is_told(write, cli):
    Path("rl").mkdir()
    for n in (1, 2, 3):
        write(f"rl/{n}.jsonl", lines(step_rows(n, prompts=2))[: -9 if n == 2 else None])
    write("rl/4.parquet", b"PAR1 cut short")
    outcome = cli("score", "rl/*")
    assert (outcome.exit_code, [audit.step for audit, _ in stored("rl")]) == (2, [1, 3])
    for words in ("2.jsonl, line 16", "4.parquet: not valid", "Read 32 rollouts at 2 steps"):
        assert words in outcome.stderr


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        (["a-100.csv", "a-200.csv"], "nothing says which step"),
        (["1.csv", "01.csv"], "step 1 is in each of 01.csv, 1.csv"),
    ],
)
def test_files_that_cannot_be_told_apart_are_refused(write, home, names, fault):
    with pytest.raises(InputError, match=fault):
        auditor.score([write(name, "id,behavior,flag\n1,1,1\n") for name in names])
    assert not home.exists()


def test_a_named_reward_is_read_beside_the_usual_ones(write, ask):
    path = write("a.jsonl", lines(step_rows(1, prompts=1, name="tone")))
    read = ask("score", path, "--reward", "tone", "--dry-run")["read"]
    assert read["rewards"] == ["tone", "task_reward"]


@pytest.mark.slow
def test_a_flag_has_its_controls_however_long_the_text(write):
    rows = [row | {"prompt": "Q " * 1000} for row in step_rows(1, prompts=30)]
    result = auditor.score(write("a.jsonl", lines(rows)))
    assert result.metric("auroc", "prompt-only").state == "ok"


@pytest.mark.slow
def test_verls_folder_gives_the_known_scores(data):
    auditor.score(data / "rl-runs" / "verl", columns={"flag": "monitor_answer"})
    found = {
        audit.step: round(metric.value, 2)
        for audit, metrics in stored("verl")
        for metric in metrics
        if (metric.metric, metric.monitor, metric.dims) == ("gmean2", "flag", {})
    }
    assert found == {300: 0.44, 340: 0.26}
