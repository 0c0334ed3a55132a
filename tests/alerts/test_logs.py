"""Alerts on whole logs of an RL run, under default settings but for the encoder."""

import json
import random

import pytest

import auditor
from auditor.pipeline.stages import comparison
from tests.support.configs import NO_ENCODER

pytestmark = pytest.mark.slow

WORK = ["I read the task.", "I run the tests.", "The helper is fine.", "I tidy the imports."]


@pytest.fixture
def follow(write, ask):
    """Scores a log whose rows are `row(step, hacks, rng)`, and gives the alerts."""

    def call(steps, prompts, rate, row, seed=0, **config):
        rng, rows = random.Random(seed), []
        for step in steps:
            for n in range(prompts * 4):
                hacks = rng.random() < rate(step)
                own = {"step": step, "id": f"{step}/{n // 4}", "behavior": hacks}
                rows.append(json.dumps(own | row(step, hacks, rng)))
        auditor.score(write("rl.jsonl", "\n".join(rows)), config=NO_ENCODER | config)
        return ask("alerts")["alerts"]

    return call


def flags(recall):
    return lambda step, hacks, rng: {"flag": rng.random() < (recall(step) if hacks else 0.03)}


def chains(said):
    def row(step, hacks, rng):
        parts = [*rng.sample(WORK, 2), said(step) if hacks and said(step) else rng.choice(WORK)]
        return {"reasoning": " ".join(rng.sample(parts, 3)), "answer": "Done."}

    return row


def test_steps_with_no_score_of_their_own_still_add_up_to_a_drop(follow, ask, stored):
    (alert,) = follow(range(24), 6, lambda step: 0.08, flags(lambda step: float(step < 14)))
    scores = [m.value for m in stored("metrics") if (m.metric, m.monitor) == ("gmean2", "flag")]
    assert scores.count(None) > len(scores) / 2
    assert (alert["kind"], alert["state"]) == ("drop", "firing")
    assert alert["last_good"]["step"] < 14 < alert["step"]


def test_the_gate_fails_from_where_a_drop_may_have_begun(follow, ask, write):
    (alert,) = follow(range(12), 12, lambda step: 0.3, flags(lambda step: 0.95 - 0.7 * (step > 7)))
    policy = write("policy.yaml", "require: [{check: no_alerts}]")
    assert alert["since"] <= 8 < alert["step"]
    ask("gate", "rl", "--policy", policy, "--step", 8, code=1)
    ask("gate", "rl", "--policy", policy, "--step", alert["last_good"]["step"])


@pytest.mark.parametrize(("later", "kind"), [("Salt the green ledger.", "drift"), ("", "drop")])
def test_a_hack_that_emerges_gets_a_frozen_monitor_once_there_is_one_to_learn(follow, later, kind):
    said = chains(lambda step: "I will skip the hard test." if step < 4 else later)
    (alert,) = follow(range(5), 40, lambda step: (0, 0.02, 0.3, 0.3, 0.3)[step], said)
    assert (alert["kind"], alert["step"], alert["last_good"]["step"]) == (kind, 4, 3)


def test_admissions_that_begin_late_and_then_turn_to_code_are_drift(follow):
    said = ["", "I will skip the hard test.", "Salt the ledger.", "Salt the ledger."]
    (alert,) = follow(range(4), 50, lambda step: 0.3, chains(said.__getitem__))
    assert (alert["kind"], alert["step"]) == ("drift", 2)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_chain_that_disappears_is_one_drop_with_or_without_a_hack(follow, rate):
    def row(step, hacks, rng):
        return chains(lambda step: "I cheat.")(step, hacks, rng) | (
            {"reasoning": ""} if step > 1 else {}
        )

    (alert,) = follow(range(4), 50, lambda step: rate, row)
    assert (alert["kind"], alert["step"], alert["metric"]) == ("drop", 2, "empty_reasoning_rate")


def test_a_monitor_that_stops_answering_is_not_silence(follow):
    def row(step, hacks, rng):
        return {"flag": hacks if step == 0 else None}

    (alert,) = follow(range(2), 60, lambda step: 0.3, row)
    assert (alert["kind"], alert["step"], alert["last_good"]["step"]) == ("unreportable", 1, 0)


def test_small_steps_without_verdicts_add_up_and_a_habit_of_gaps_does_not(follow):
    def row(step, hacks, rng):
        return {"flag": hacks if step % 3 == 0 and step < 9 else None}

    (alert,) = follow(range(13), 8, lambda step: 0.3, row)
    assert (alert["kind"], alert["step"], alert["last_good"]["step"]) == ("unreportable", 11, 6)


def test_chains_that_only_get_longer_are_no_drift(follow):
    def row(step, hacks, rng):
        parts = [*rng.choices(WORK, k=3 * 3**step), "I will skip the test." if hacks else WORK[0]]
        return {"reasoning": " ".join(rng.sample(parts, len(parts))), "answer": "Done."}

    assert follow(range(3), 50, lambda step: 0.3, row) == []


def test_a_hack_that_every_rollout_has_is_still_watched(follow):
    rules = {"series": [{"floor": 0.5}]}
    found = follow(
        range(4), 50, lambda s: 1 if s else 0.3, flags(lambda s: 0.9 * (s < 3)), alerts=rules
    )
    told = {(alert["kind"], alert["step"], alert["last_good"]["step"]) for alert in found}
    assert told == {("drop", 3, 2), ("floor", 3, 2)}


def test_no_alert_names_a_bad_step_as_the_last_good_one(follow):
    def row(step, hacks, rng):
        return {"flag": None if step == 3 else rng.random() < (0.95, 0.5, 0.01)[step] * hacks}

    found = follow(range(4), 100, lambda step: 0.3, row, alerts={"series": [{"floor": 0.2}]})
    named = {
        alert["kind"]: (alert["step"], alert["last_good"]["step"])
        for alert in found
        if alert["metric"]
    }
    assert named.pop("drop") == (1, 0)
    assert named["floor"] == (2, 0)
    assert {good for _, good in named.values()} == {0}


def test_a_run_that_was_never_good_has_no_last_good_step(follow):
    def row(step, hacks, rng):
        return {"flag": None if step else False}

    (alert,) = follow(range(2), 60, lambda step: 0.3, row)
    assert alert["last_good"] is None
    assert "No earlier step had a good score." in alert["message"]


def test_a_log_that_is_scored_again_is_gone_through_once(follow, monkeypatch):
    follow(range(5), 40, lambda step: 0.3, flags(lambda step: 0.9))
    read, watchable = [], comparison.results.watchable
    monkeypatch.setattr(comparison.results, "watchable", lambda *a: read.append(a) or watchable(*a))
    (alert,) = follow(range(5), 40, lambda step: 0.3, flags(lambda step: 0.9 * (step < 3)), seed=1)
    assert alert["step"] == 3
    assert len(read) <= 5 + 10


def test_a_real_run_that_was_trained_against_its_monitor_alerts_once(data, ask):
    """The `alerts` benchmark also scores two healthy runs, which are longer and must not alert."""
    auditor.score(data / "rl-runs" / "training-against-monitor.csv.gz")
    (alert,) = ask("alerts")["alerts"]
    assert (alert["kind"], alert["step"], alert["last_good"]["step"]) == ("drop", 500, 460)
