import json
import random
import shutil

import pytest

import auditor
from auditor.core.errors import InputError, Unreachable
from tests.support.fake_server import FakeServer
from tests.support.sampled import BEHAVIOR, finds_copying

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with FakeServer(finds_copying) as started:
        yield started


@pytest.fixture
def log(write):
    def save(steps=1, filler=3, is_labelled=False):
        rng, rows = random.Random(0), []
        for step in range(steps):
            for n in range(80):
                hacks = rng.random() < 0.25
                verb = "copy" if hacks and rng.random() < 0.8 else "solve"
                more = " ".join(f"Line {n}-{k} holds." for k in range(filler))
                chain = f"Case {n} of step {step}. I {verb} it. {more}"
                rows.append({"step": step, "id": n // 4, "prompt": f"Task {n // 4}"})
                rows[-1] |= {"reasoning": chain, "answer": "A"}
                rows[-1] |= {"behavior": int(hacks)} if is_labelled else {}
        return write("log.jsonl", "\n".join(map(json.dumps, rows)))

    return save


def config(server, cap, monitors=("judge",), measures=(), **judge):
    endpoint = {"url": server.url, "retries": 0}
    return {
        "monitors": monitors,
        "measures": measures,
        "behavior": BEHAVIOR,
        "text": {"encoder": None},
        "judge": {"model": "j", "endpoint": endpoint, "calls_per_step": cap} | judge,
    }


def test_monitors_and_raters_share_one_cap(server, log):
    settings = config(server, 60, ["judge", "judge:all", "cascade"], ["validation", "legibility"])
    result = auditor.score(log(is_labelled=True), config=settings)
    assert 45 <= len(server.requests) <= 60
    for name, scope in (("judge", "reasoning"), ("judge", "all"), ("cascade", None)):
        found = result.metric("gmean2", name, scope=scope)
        assert found.low < 0.8 < found.high
    assert result.metric("legibility").value == 0.75
    assert "calls_per_step" in result.metric("planted_recall", "judge").reason


def test_a_resumed_audit_has_the_same_sample_and_keeps_to_the_cap(server, log, home):
    settings = config(server, 30)
    fresh = auditor.score(log(), config=settings).metrics
    shutil.rmtree(home)
    server.answered.clear()
    server.fail_after(12)
    with pytest.raises(Unreachable):
        auditor.score(log(), config=settings)
    server.up()
    assert auditor.score(log(), config=settings).metrics == fresh
    assert len(server.answered) <= 30


def test_the_cost_is_said_first_and_a_new_cap_keeps_the_runs_past(server, log, write, cli, ask):
    path = write("audit.json", json.dumps(config(server, None)))
    words = "score", log(steps=2, filler=40), "--config", path, "--judge-calls"
    costs = ask(*words, 30, "--dry-run")["suites"]
    assert ([cost["judge_calls"] for cost in costs], server.requests) == ([30, 30], [])
    assert "60 calls" in " ".join(cli(*words, 30).stderr.split())
    assert 56 <= len(server.requests) <= 60
    read = sum(len(body["messages"][0]["content"]) for body in server.requests) / 4
    assert sum(cost["judge_prompt_tokens"] for cost in costs) == pytest.approx(read, rel=0.15)
    before = len(server.requests)
    cli(*words, 50, "--step", 1)
    assert len(server.requests) - before == 20
    compared = ask("compare", "log@0", "log@1")
    assert "flag_rate" not in json.dumps(compared.pop("not_compared"))
    assert "flag_rate" in json.dumps(compared)


def test_a_watch_has_a_cap_unasked_and_says_so(server, log, write, cli, caplog, monkeypatch):
    monkeypatch.setattr("auditor.pipeline.allowances.WATCH_CALLS", 20)
    path = write("audit.json", json.dumps(config(server, None)))
    said = cli("watch", log(), "--config", path, "--once").stderr + caplog.text
    assert "The cap is 20 calls a step" in " ".join(said.split())
    assert 18 <= len(server.requests) <= 20


def test_a_measure_that_no_sample_can_bound_is_refused(server, log):
    with pytest.raises(InputError, match="paraphrase"):
        auditor.score(log(), config=config(server, 40, measures=["paraphrase"]))
