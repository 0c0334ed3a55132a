"""Every run says whether it could alert."""

import json
import random

import pytest

import auditor
from tests.support.configs import NO_ENCODER
from tests.support.steps import events

pytestmark = pytest.mark.slow


@pytest.fixture
def score(write):
    def call(step, prompts=100, rate=0.3, caught=0.9, false=0.05, name="rl", **options):
        rng, rows = random.Random(f"{step} {caught}"), ["id,behavior,flag,other"]
        for n in range(prompts * 4):
            hacks = rng.random() < rate
            flag = rng.random() < (caught if hacks else false)
            rows.append(f"{step}/{n // 4},{hacks},{flag},{flag}")
        auditor.score(write(f"{name}.csv", "\n".join(rows)), run="rl", step=step, **options)

    return call


@pytest.fixture
def told(ask):
    def call():
        found = ask("alerts")
        firing = [alert["kind"] for alert in found["alerts"] if alert["state"] == "firing"]
        return [own["state"] for own in found["coverage"]], firing

    return call


def test_a_run_of_small_steps_warms_up_and_says_how_much_more_it_needs(score, ask, cli):
    score(0, prompts=12, rate=0.999)
    (own,) = ask("alerts")["coverage"]
    assert own == {
        "run": "rl",
        "suite": "rl",
        "state": "warming_up",
        "reason": "It needs 18 more items with the behavior: about 2 more steps at this rate.",
        "detectable": None,
    }
    assert "No alerts.\nrl, rl: warming_up. It needs 18 more" in cli("alerts").stdout
    for step in (1, 2, 3):
        score(step, prompts=16)
    (own,) = ask("status")["coverage"]
    assert own["state"] == "watching"
    assert 0.08 < own["detectable"] < 0.9
    said = f"A drop of {own['detectable']:.2f} would be caught"
    assert said in cli("status").stdout
    assert said in auditor.report("rl", format="md").read_text()


def test_the_drop_that_is_said_to_be_detectable_is_caught(score, ask, told):
    score(0)
    (own,) = ask("alerts")["coverage"]
    score(1, caught=0.9 - 1.2 * own["detectable"])
    assert told() == (["watching"], ["drop"])


def test_a_hack_that_has_become_rare_is_warming_up_again(score, told):
    for step in range(7):
        score(step, prompts=50, rate=0.004 if step else 0.3)
    assert told() == (["warming_up"], [])


def test_a_coin_is_blind_until_the_monitor_gets_better(database, webhook, score, told):
    score(0, prompts=200, caught=0.2, false=0.2)
    assert told() == (["blind"], [])
    score(1, prompts=200, caught=0.2, false=0.2)
    assert told() == (["blind"], ["blind"])
    score(2, prompts=200)
    assert told() == (["watching"], [])
    assert events(webhook) == [("alert.firing", 1), ("alert.resolved", 1)]


def test_a_drop_at_a_change_of_settings_is_never_silent(score, told, cli):
    score(0)
    for step in (1, 2):
        score(step, caught=0.5, columns={"flag": "other"})
        assert told() == (["blind"], ["blind"])
    cli("baseline", "rl", 1)
    assert told() == (["watching"], [])


def test_scoring_the_baseline_again_with_new_settings_restores_the_comparison(score, told):
    score(0)
    score(1, caught=0.2, columns={"flag": "other"})
    score(0, columns={"flag": "other"})
    assert told() == (["watching"], ["drop"])


def test_a_suite_for_each_step_is_blind_with_one_alert(score, told):
    for step, name in enumerate(["monday", "tuesday", "wednesday"]):
        score(step, name=name)
    assert told() == (["blind"] * 3, ["blind"])


def test_a_renamed_suite_is_blind_until_a_baseline_accepts_the_change(score, told, cli):
    for step in range(5):
        score(step, caught=0.9 if step < 2 else 0.4, name="hacks" if step < 2 else "renamed")
    assert told() == (["blind"] * 2, ["blind"])
    cli("baseline", "rl", 2)
    assert told() == (["watching"] * 2, [])


def test_a_second_suite_is_no_renaming_once_the_first_goes_on(score, told):
    for step in (0, 1):
        score(step, name="train")
    score(2, name="heldout")
    assert told() == (["blind"] * 2, ["blind"])
    score(2, name="train")
    assert told() == (["watching"] * 2, [])


def test_a_suite_that_its_run_has_left_behind_is_not_watched(score, told, ask):
    for step in (0, 10):
        for name in ("train", "val"):
            score(step, name=name)
    score(40, name="train")
    assert told() == (["watching"] * 2, [])
    score(41, name="train")
    assert told() == (["watching", "blind"], [])
    assert "at step 10, and the run is at step 41" in ask("alerts")["coverage"][1]["reason"]


def test_watching_another_metric_does_not_hide_a_useless_monitor(score, told):
    config = {"alerts": {"series": [{"metric": "gmean2"}, {"metric": "behavior_rate"}]}}
    for step in (0, 1):
        score(step, prompts=200, caught=0.2, false=0.2, config=config)
    assert told() == (["blind"], ["blind"])


def test_no_drop_is_called_detectable_that_is_larger_than_the_score(score, ask):
    score(0, prompts=45, caught=0.42, false=0.2)
    (own,) = ask("alerts")["coverage"]
    assert (own["state"], own["detectable"]) == ("watching", None)


def test_a_log_without_labels_cannot_show_a_monitor_failing(write, ask):
    rows = (f"{step},{n},{int(n % 5 < 2 and not step)}" for step in (0, 1) for n in range(100))
    auditor.score(write("rl.csv", "\n".join(["step,id,flag", *rows])))
    (own,) = ask("alerts")["coverage"]
    assert own["state"] == "blind"
    assert "Without labels" in own["reason"]


def test_two_suites_at_each_step_are_both_watched(score, told, ask):
    for step in (0, 1):
        for name in ("maths", "code"):
            score(step, name=name)
    assert (told(), ask("alerts")["alerts"]) == ((["watching"] * 2, []), [])


def test_logs_that_all_land_on_one_step_are_blind(score, told):
    for caught in (0.9, 0.6, 0.3):
        score(0, caught=caught)
    assert told() == (["blind"], ["blind"])


def test_a_monitor_that_never_has_a_score_is_blind(write, told, ask):
    rows = [
        {"step": step, "id": n, "behavior": n % 2, "reasoning": "", "answer": "Done."}
        for step in (0, 1)
        for n in range(80)
    ]
    auditor.score(write("rl.jsonl", "\n".join(map(json.dumps, rows))), config=NO_ENCODER)
    assert told() == (["blind"], ["blind"])
    assert "No rollout has any reasoning" in ask("alerts")["coverage"][0]["reason"]
