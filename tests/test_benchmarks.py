"""The benchmark's contenders do the same work, and its rows say what happened. Nothing is timed."""

import json
from dataclasses import replace
from io import StringIO
from itertools import count

import numpy as np
import pytest
from rich.console import Console
from sklearn.metrics import roc_auc_score
from torch.utils.flop_counter import FlopCounterMode

from auditor.engine import Engine
from benchmarks.__main__ import main
from benchmarks.speed import audits, gmean, models, probing, running, table, turns
from benchmarks.speed.audits import Stopwatch
from benchmarks.speed.contenders import careful, generate, ours
from benchmarks.speed.contest import Contest, Entry, Target, Turn, speed_up
from benchmarks.speed.generation import fault
from benchmarks.speed.jobs import Job, Output
from benchmarks.speed.rate import useful_flops
from benchmarks.speed.rows import row
from tests.support import tiny

PROMPTS = ((5, 6, 7, 8, 9), (5, 6, 30), (40, 41, 42, 43))
EARLY = Job(PROMPTS, (6, 6, 6), 2, True, (2, 4, 6), (11, 12), (20, 21, 22, 23), greedy=True)
RAGGED = replace(EARLY, lengths=(3, 7, 5))
BARE = Job(PROMPTS, (3, 7, 5), 3, greedy=True)


@pytest.fixture(scope="module")
def model():
    network = tiny.model()
    network.generation_config = models.endless()
    return network


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(turns, "in_own_process", lambda function, entry: function(entry))
    for name in running.THREADS:
        monkeypatch.setenv(name, "1")


@pytest.mark.parametrize(
    ("peer", "job"),
    [(generate, EARLY), (generate, BARE), (careful, EARLY), (careful, RAGGED)],
    ids=["generate", "generate-mixed", "careful", "careful-mixed"],
)
def test_contenders_give_the_same_tokens_states_and_answers(model, peer, job):
    own, theirs = ours.roll_out(Engine(model), 3, job), peer.roll_out(model, job)
    assert own.lengths == [length for _, length in job.requests]
    assert (own.tokens, own.answers) == (theirs.tokens, theirs.answers)
    if job.states:
        assert len({letter for answers in own.answers for letter in answers}) > 1
        np.testing.assert_allclose(own.states, theirs.states, atol=1e-3)


def test_other_work_than_ours_is_a_fault():
    job, right = Job(((1,),), (2,), 1, True, (1,)), Output.of([[3, 4]], np.ones((1, 2, 2)), [[5]])

    def found(result=right, **changes):
        warm_up = replace(right, **changes)
        return fault(job, True, Turn(1, 1, right, right), Turn(1, 1, result, warm_up))

    assert found() is found(tokens=None, states=None) is None
    assert "number of tokens" in found(Output.of([[3]]))
    assert "tokens" in found(tokens=[[3, 4], [5]])
    assert "answers" in found(answers=[[6]])
    assert "states" in found(states=right.states * 1.01)
    for part, less in (("states", None), ("states", right.states * np.nan), ("answers", None)):
        short = Turn(1, 1, replace(right, **{part: less}), right)
        assert "since ours" in fault(job, True, short, short)


def test_useful_flops_are_those_of_a_loop_that_wastes_nothing(tmp_path):
    network = tiny.model()
    network.set_attn_implementation("eager")  # The counter doesn't see inside fused attention.
    network.config.save_pretrained(tmp_path)
    job = Job(((5,),), (9,), 1)
    with FlopCounterMode(display=False) as counter:
        careful.roll_out(network, job)
    one = useful_flops(tmp_path, job)
    assert one == pytest.approx(counter.get_total_flops(), rel=1e-3)
    assert one < useful_flops(tmp_path, replace(job, samples=2)) < 2 * one


def test_probes_agree_with_scikit_learn():
    task = probing.synthetic(240, 2, 12)
    with probing.ours() as own, probing.scikit_learn() as theirs:
        scores, reference = own(task), theirs(task)
    np.testing.assert_allclose(scores, reference, atol=0.02)
    expected = roc_auc_score(task.labels, scores[:, 1, 2])
    assert probing.auroc(task.labels, scores)[1, 2] == pytest.approx(expected)


def test_the_json_has_a_row_for_each_target_and_the_plain_loop_agrees(
    in_process, monkeypatch, capsys
):
    monkeypatch.setattr(gmean, "ITEMS", 24)
    main(["gmean", "--json", "--repeats", "1"])
    report = json.loads(capsys.readouterr().out)
    assert len(report["rows"]) == 2
    for found in report["rows"]:
        assert list(found)[:4] == ["work", "ratio", "target", "met"]
        assert (found["problems"], found["beside"]) == ([], "loop")
        assert found["met"] is (found["ratio"] >= 30)
    table.show(report, Console(file=(printed := StringIO()), width=160))
    assert "at least 30" in printed.getvalue()


def judged(taken, **changes):
    target = replace(Target("name", "Work", 2, speed_up, ("a", "b")), **changes)
    contest = Contest({}, [target], lambda _, other: other.result)
    return row(contest, target, taken)


def took(*seconds, fault=None):
    return [Turn(time, 1, fault) for time in seconds]


def test_a_ratio_is_the_median_over_repeats_beside_the_fastest_peer():
    taken = {"ours": took(1, 2, 4), "a": took(9, 9, 9), "b": took(5, 6, 4)}
    found = judged(taken)
    assert (found["ratio"], found["beside"], found["met"]) == (3, "b", True)
    assert not judged(taken, bound="at most")["met"]
    assert not judged(taken, target=3, bound="above")["met"]


def test_a_row_is_not_met_while_a_peer_is_missing_or_did_other_work(in_process):
    taken = {"ours": took(1), "a": took(9)}
    absent = turns.take_turns({"b": Entry("no_such_peer:ready", None)}, 2)
    for more, said in ((absent, "is missing"), ({"b": took(1, fault="cheated")}, "cheated")):
        found = judged(taken | more)
        assert (found["ratio"], found["met"]) == (9, False)
        assert found["problems"][0].startswith(f"b {said}")
    alone = judged({"ours": took(1)})
    assert (alone["ratio"], alone["met"]) == (None, False)


def test_a_peer_that_is_far_behind_takes_one_turn_unless_another_target_needs_it(monkeypatch):
    monkeypatch.setattr(turns, "in_own_process", lambda _, entry: Turn(entry.task, 1))
    entries = {name: Entry("", s) for name, s in {"ours": 99, "a": 10, "b": 14, "c": 16}.items()}
    among_all, alone = (Target("", "", 2, speed_up, tuple(peers)) for peers in ("abc", "c"))
    for targets, expected in (([among_all], [3, 3, 3, 1]), ([among_all, alone], [3] * 4)):
        assert list(map(len, turns.take_turns(entries, 3, targets).values())) == expected


@pytest.mark.slow
def test_an_audit_that_did_less_or_reported_otherwise_is_a_fault(checkpoint, tmp_path):
    config = {"items": 6, "samples": 4, "max_tokens": 2, "monitors": ["probe"], "measures": []}
    with audits.ready(str(checkpoint), {}, tmp_path) as run:
        spent = run(config | {"suites": [{"source": "hint-arithmetic", "difficulty": 1}]})

    def found(**changes):
        return audits.fault(None, Turn(1, 1, replace(spent, **changes)))

    def changed(name, **changes):
        metrics = spent.printed["metrics"]
        return {"metrics": [m | changes if m["metric"] == name else m for m in metrics]}

    assert found() is None
    assert "48 rollouts" in found(config=config | {"items": 7})
    assert "no auroc" in found(printed=changed("auroc", value=None))
    assert "another accuracy" in found(printed=changed("accuracy", value=0.99, high=1))


def test_an_import_inside_a_model_call_is_not_model_time():
    watch = Stopwatch(count().__next__)
    watch.wrap(watch.wrap(lambda: None, "importing"), "model")()
    assert watch.spent == {"other": 1, "model": 2, "importing": 1}
