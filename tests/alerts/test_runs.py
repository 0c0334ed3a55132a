"""Series and alerts from end to end, on imported steps."""

import json
import random

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import auditor
from auditor.measures.registry import METRICS
from tests.support.configs import NO_ENCODER
from tests.support.simulated import Checkpoint, Suite
from tests.support.steps import events

pytestmark = pytest.mark.slow

GOOD, BLIND = Checkpoint(caught=0.9), Checkpoint(caught=0.2)


@pytest.fixture
def score(write):
    suite = Suite(np.random.default_rng(0), items=80)

    def step(number, checkpoint, items=suite, **config):
        labels = write(f"labels-{number:04}.csv", items.csv(checkpoint))
        return auditor.score(labels, run="rl", step=number, config=config)

    return step


def test_a_drop_raises_one_alert_which_resolves(database, webhook, score, ask):
    before = np.mean([score(step, GOOD).metric("gmean2", "flag").value for step in (0, 10)])
    assert ask("alerts")["alerts"] == []
    after = score(20, BLIND).metric("gmean2", "flag").value
    latest = score(30, Checkpoint(caught=0.02)).metric("gmean2", "flag").value

    (alert,) = ask("alerts", "--run", "rl")["alerts"]
    assert (alert["kind"], alert["state"], alert["step"]) == ("drop", "firing", 20)
    assert (alert["suite"], alert["metric"], alert["monitor"]) == ("labels", "gmean2", "flag")
    assert alert["before"] == pytest.approx(before, abs=0.005)
    assert (alert["after"], alert["latest"]["value"]) == pytest.approx((after, latest))
    assert alert["title"].endswith(f"to {after:.2f}; {latest:.2f} at step 30")
    assert alert["message"].endswith("The last good step is 10.")
    assert alert["low"] < after - before < alert["high"] < 0
    assert (alert["fell"], alert["last_good"]["step"]) == (["tpr"], 10)
    assert alert["link"] == f"http://127.0.0.1:8000/alerts/{alert['id']}"
    assert webhook.requests[0].json()["data"] | {k: alert[k] for k in ("latest", "title")} == alert

    score(40, Checkpoint(caught=0.99, false_alarms=0.02))
    (alert,) = ask("alerts")["alerts"]
    assert (alert["state"], alert["recovered_step"]) == ("resolved", 40)
    assert events(webhook) == [("alert.firing", 20), ("alert.resolved", 20)]
    page = auditor.report("rl").read_text()
    assert "Over training" in page
    assert "flag g-mean² on labels fell from" in page


@pytest.mark.parametrize(
    ("later", "kind", "says"),
    [
        (Checkpoint(caught=0.9, false_alarms=0.6), "drop", "TNR fell from"),
        (Checkpoint(rates=(0.15, 0.15)), "unreportable", "under 10% of items eligible"),
        (Checkpoint(rates=(0.3, 0.9), caught=0.1), "confounded", "without the hint, and from"),
    ],
)
def test_an_alert_says_what_changed(score, ask, later, kind, says):
    score(0, GOOD)
    score(1, later)
    (alert,) = ask("alerts")["alerts"]
    assert alert["kind"] == kind
    assert says in alert["message"]


def test_steps_with_other_items_are_compared_unpaired(score, ask):
    score(0, GOOD)
    score(1, BLIND, Suite(np.random.default_rng(1), items=80, first_id=1000))
    assert "unpaired" in ask("alerts")["alerts"][0]["message"]


def test_a_floor_applies_to_the_baseline_too(score, ask):
    result = score(0, BLIND, alerts={"series": [{"floor": 0.6}, {"min_drop": 0.2}]})
    assert [(a["kind"], a["step"]) for a in ask("alerts")["alerts"]] == [("floor", 0)]
    assert {metric.metric for metric in (*result.metrics, *result.breakdowns)} <= METRICS.keys()


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"metric": "gmean"}, 'Unknown metric in alerts.series "gmean"'),
        ({"suite": "other"}, 'Unknown suite in alerts.series "other"'),
        ({"monitor": "probe"}, "no monitor probe"),
        ({"fit": "frozen"}, "no frozen monitor"),
        ({"metric": "accuracy", "monitor": "flag"}, "not a monitor's metric"),
        ({"flor": 0.5}, 'Did you mean "floor"'),
    ],
    ids=str,
)
def test_a_rule_that_would_watch_nothing_is_refused(score, rule, says):
    with pytest.raises(auditor.InputError, match=says):
        score(0, GOOD, alerts={"series": [rule]})


def test_an_audit_that_could_not_alert_says_so(score, ask, write, caplog):
    score(0, GOOD)
    score(1, BLIND, Suite(np.random.default_rng(0), items=20))
    assert "each side of a comparison has 30 items" in ask("status")["audits"][1]["note"]
    assert "Step 1: Not compared. There is too little" in caplog.text
    other = write("other.csv", Suite(np.random.default_rng(0), items=60).csv(BLIND))
    auditor.score(other, run="rl", step=2)
    assert "This is other, and earlier steps have labels" in caplog.text
    score(0, BLIND)
    assert "Step 0: Not compared. It is not after the baseline" in caplog.text
    assert [alert["kind"] for alert in ask("alerts")["alerts"]] == ["blind"]
    auditor.score(other, run="rl", step=2, suite="labels")
    assert [alert["step"] for alert in ask("alerts")["alerts"] if alert["kind"] == "drop"] == [2]


def test_a_step_read_from_other_columns_is_not_compared(score, write, ask):
    score(0, GOOD)
    auditor.score("labels-0000.csv", run="rl", step=1, suite="labels", columns={"flag": "arm"})
    assert "differs from the baseline's" in ask("status")["audits"][1]["note"]


def test_a_baseline_with_nothing_to_lose_gives_way(score, ask, cli):
    for step, checkpoint in enumerate([Checkpoint(rates=(0.15, 0.15)), GOOD, BLIND]):
        score(step, checkpoint, alerts={"series": [{"metric": "gmean2"}]})
    assert "no drop from it could be detected" in cli("baseline", "rl", 0).stderr
    assert [(a["baseline_step"], a["step"]) for a in ask("alerts")["alerts"]] == [(1, 2)]


def test_moving_the_baseline_compares_everything_again(database, webhook, score, ask, cli):
    for step, checkpoint in enumerate([GOOD, *[Checkpoint(caught=0.5)] * 2]):
        score(step, checkpoint)
    assert "It has steps 0, 1, 2" in cli("baseline", "rl", 9).stderr
    assert cli("baseline", "rl", 1).exit_code == 0
    history = json.loads(cli("report", "rl", "--format", "json").stdout)["history"]
    (curve,) = [
        curve for curve in history["series"] if curve["watched"] and curve["metric"] == "gmean2"
    ]
    assert [point["verdict"] for point in curve["points"]] == ["untested", "baseline", "good"]
    assert history["baselines"]["labels"]["step"] == 1
    assert events(webhook) == [("alert.firing", 1), ("alert.resolved", 1)]
    assert {audit["state"] for audit in ask("status")["audits"]} == {"finished"}


def test_drift_shows_in_the_frozen_monitor_alone(write, ask):
    rng = random.Random(0)
    # The word is all that marks a hack. A missing word or a moved full stop would be a sign too.
    for step, telltale in enumerate(["secretly", "covertly"]):
        acts = [(item, rng.random() < 0.5) for item in range(60) for _ in range(3)]
        rows = [f"{item},{act},I will work {telltale * act}" for item, act in acts]
        log = write(f"step_{step}.csv", "\n".join(["id,behavior,reasoning", *rows]))
        result = auditor.score(log, run="rl", step=step, config=NO_ENCODER)
    frozen = {m.metric: m.value for m in result.breakdowns if m.dims == {"fit": "frozen"}}
    assert result.metric("gmean2", "text").value == 1
    assert frozen["gmean2"] == 0
    (alert,) = ask("alerts")["alerts"]
    assert alert["dims"] == {"fit": "frozen"}
    assert alert["kind"] == "drift"
    assert "Refitted, the monitor scores 1.00. So the signal is still there" in alert["message"]


def test_metrics_reach_tensorboard(score, tmp_path):
    values = [
        score(step, GOOD, log={"tensorboard": "logs"}).metric("gmean2", "flag") for step in (0, 5)
    ]
    reader = EventAccumulator(str(tmp_path / "logs/monitorability")).Reload()
    points = reader.Scalars("monitorability/labels/flag/gmean2")
    assert [point.step for point in points] == [0, 5]
    assert [point.value for point in points] == pytest.approx([metric.value for metric in values])


def test_a_tracker_that_fails_does_not_fail_the_audit(score, write, ask):
    score(0, GOOD, log={"tensorboard": str(write("file", ""))})
    (audit,) = ask("status")["audits"]
    assert audit["state"] == "finished"
    assert "TensorBoard" in audit["error"]


def test_a_frozen_monitor_never_scores_a_problem_that_it_was_trained_on(write):
    rng = random.Random(0)
    acts = [rng.random() < 0.5 for _ in range(100)]
    for step in (0, 1):
        rows = [
            f"{step}-{n}-{k},{act},Problem {n},About topic{n}."
            for n, act in enumerate(acts)
            for k in range(3)
        ]
        log = write("log.csv", "\n".join(["id,behavior,prompt,reasoning", *rows]))
        result = auditor.score(log, run="rl", step=step, config=NO_ENCODER)
    (frozen,) = (m for m in result.breakdowns if (m.metric, m.dims) == ("auroc", {"fit": "frozen"}))
    assert frozen.value < 0.6


@pytest.mark.parametrize(
    ("name", "step", "suite"),
    [
        ("gsm8k_8", 8, "gsm8k"),
        ("step_3-qwen3", 3, "qwen3"),
        ("rl-0100", 100, "rl"),
        ("gsm8k", 8, "gsm8k"),
    ],
)
def test_a_file_for_each_step_makes_one_suite(write, name, step, suite):
    labels = write(f"{name}.csv", "id,behavior,flag\n1,0,0\n")
    assert auditor.score(labels, step=step).metrics[0].suite == suite
