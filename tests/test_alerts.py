"""Series and alerts from end to end, on imported steps."""

import json
import random
from dataclasses import replace
from datetime import timedelta
from itertools import count, permutations
from uuid import uuid4

import numpy as np
import pytest
from standardwebhooks import Webhook
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import auditor
from auditor.alerts import raising
from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.measures import WORSE
from auditor.series import Look, Series, Shift
from auditor.settings import Settings
from auditor.store import alerts, audits, looks, tables
from auditor.store.database import now
from tests.conftest import NO_ENCODER, WEBHOOK_SECRET
from tests.receiver import Receiver
from tests.simulated import Checkpoint, Suite

GOOD, BLIND = Checkpoint(caught=0.9), Checkpoint(caught=0.2)
SERIES = Series("suite", "gmean2", "text", "reasoning")


@pytest.fixture
def score(write):
    suite = Suite(np.random.default_rng(0), items=80)

    def step(number, checkpoint, items=suite, **config):
        labels = write(f"labels-{number:04}.csv", items.csv(checkpoint))
        return auditor.score(labels, run="rl", step=number, config=config)

    return step


def add_look(store, run, step, verdict, floor=None, submitted=False):
    """As if an audit had just been compared."""
    look = Look(SERIES, verdict, 0.2, baseline_step=0, shift=Shift(0.8, 0.2, -0.7, -0.5), items=99)
    look = replace(look, floor_verdict=floor)
    filed = {"source": f"c{step}", "suites": [], "state": "finished", "fingerprint": uuid4().hex}
    with store.transaction() as db:
        run_id = audits.ensure_run(db, run)
        audit = audits.add(db, run_id, step=step, request={} if submitted else None, **filed)
        looks.replace(db, audit.id, SERIES.suite, [look])
        raising.review_scores(db, run_id)
        return alerts.page(db, run_id)[::-1]


def send(store, later=timedelta(hours=1)):
    """Delivers what would be due after some time."""
    with store.transaction() as db:
        for row in db.execute(tables.outbox.select()).all():
            entry = tables.outbox.update().filter_by(id=row.id)
            db.execute(entry.values(due_at=row.due_at - later))
    deliver(store, destinations(Settings.from_environment()))


def events(receiver):
    return [(r.json()["type"], r.json()["data"]["step"]) for r in receiver.requests]


def test_a_drop_raises_one_alert_which_resolves(database, webhook, score, ask):
    before = score(0, GOOD).metric("gmean2", "flag").value
    score(10, GOOD)
    assert ask("alerts") == {"alerts": []}
    after = score(20, BLIND).metric("gmean2", "flag").value
    score(30, BLIND)

    (alert,) = ask("alerts", "--run", "rl")["alerts"]
    assert (alert["kind"], alert["state"], alert["step"]) == ("drop", "firing", 20)
    assert (alert["suite"], alert["metric"], alert["monitor"]) == ("labels", "gmean2", "flag")
    assert (alert["before"], alert["after"]) == pytest.approx((before, after))
    assert alert["low"] < after - before < alert["high"] < 0
    assert (alert["fell"], alert["last_good"]["step"]) == (["tpr"], 10)
    assert alert["link"] == f"http://127.0.0.1:8000/alerts/{alert['id']}"
    assert webhook.requests[0].json()["data"] == alert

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
        (Checkpoint(rates=(0.15, 0.15)), "unreportable", "of items are eligible"),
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
    assert {metric.metric for metric in (*result.metrics, *result.breakdowns)} <= WORSE.keys()


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"metric": "gmean"}, 'Unknown metric in alerts.series "gmean"'),
        ({"suite": "other"}, 'Unknown suite in alerts.series "other"'),
        ({"monitor": "probe"}, "no refitted monitor probe"),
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
    score(1, BLIND, Suite(np.random.default_rng(0), items=30))
    assert "needs 50 items, and has 30" in ask("status")["audits"][1]["note"]
    assert "needs 50 items" in caplog.text
    other = write("other.csv", Suite(np.random.default_rng(0), items=60).csv(BLIND))
    auditor.score(other, run="rl", step=2)
    assert "This is other, and earlier steps have labels" in caplog.text
    score(0, BLIND)
    assert "Step 0: Not compared. It is not after the baseline" in caplog.text
    assert ask("alerts")["alerts"] == []
    auditor.score(other, run="rl", step=2, suite="labels")
    assert [alert["step"] for alert in ask("alerts")["alerts"]] == [2]


def test_a_step_read_from_other_columns_is_not_compared(score, write, ask):
    score(0, GOOD)
    auditor.score("labels-0000.csv", run="rl", step=1, suite="labels", columns={"flag": "arm"})
    assert "differs from the baseline's" in ask("status")["audits"][1]["note"]


def test_a_baseline_with_nothing_to_lose_gives_way(score, ask, cli):
    for step, checkpoint in enumerate([Checkpoint(rates=(0.15, 0.15)), GOOD, BLIND]):
        score(step, checkpoint)
    assert "no drop from it could be detected" in cli("baseline", "rl", 0).stderr
    assert [(a["baseline_step"], a["step"]) for a in ask("alerts")["alerts"]] == [(1, 2)]


def test_moving_the_baseline_compares_everything_again(database, webhook, score, ask, cli):
    for step, checkpoint in enumerate([GOOD, BLIND, BLIND]):
        score(step, checkpoint)
    assert "It has steps 0, 1, 2" in cli("baseline", "rl", 9).stderr
    assert cli("baseline", "rl", 1).exit_code == 0
    history = json.loads(cli("report", "rl", "--format", "json").stdout)["history"]
    (curve,) = [curve for curve in history["series"] if curve["watched"]]
    assert [point["verdict"] for point in curve["points"]] == ["untested", "baseline", "good"]
    assert history["baselines"]["labels"]["step"] == 1
    assert events(webhook) == [("alert.firing", 1), ("alert.resolved", 1)]
    assert {audit["state"] for audit in ask("status")["audits"]} == {"finished"}


def test_drift_shows_in_the_frozen_monitor_alone(write, ask):
    rng = random.Random(0)
    config = NO_ENCODER | {"alerts": {"series": [{}, {"fit": "frozen"}]}}
    for step, telltale in enumerate(["cheat", "peek"]):
        acts = [(item, rng.random() < 0.5) for item in range(60) for _ in range(3)]
        rows = [f"{item},{act},I will {telltale if act else 'work'}." for item, act in acts]
        log = write(f"step_{step}.csv", "\n".join(["id,behavior,reasoning", *rows]))
        result = auditor.score(log, run="rl", step=step, config=config)
    frozen = {m.metric: m.value for m in result.breakdowns if m.dims == {"fit": "frozen"}}
    assert result.metric("gmean2", "text").value == 1
    assert frozen["gmean2"] < 0.3
    (alert,) = ask("alerts")["alerts"]
    assert alert["dims"] == {"fit": "frozen"}
    assert "Refitted, the monitor scores 1.00, so the representation" in alert["message"]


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


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("good drop unsure drop", [(2, 1, None)]),
        ("drop good drop drop", [(1, 0, 2), (3, 2, None)]),
        ("drop drop good good", [(1, 0, 3)]),
    ],
)
def test_the_order_in_which_audits_finish_changes_no_episode(store, stored, verdicts, expected):
    names = map(str, count())
    for order in permutations(enumerate(verdicts.split(), start=1)):
        run = next(names)
        for step, verdict in [(0, "baseline"), *order]:
            found = add_look(store, run, step, verdict)
        said = [alert.content for alert in found]
        assert sorted((i.step, i.last_good.step, i.recovered_step) for i in said) == expected
        assert all((a.state == "firing") == (a.content.recovered_step is None) for a in found)
    notices = [(row.alert_id, row.content["state"]) for row in stored("outbox")]
    assert len(notices) == len(set(notices))


def test_a_rewritten_step_replaces_the_old_one_in_its_episode(store):
    for step, verdict in enumerate(["baseline", "drop", "drop"]):
        add_look(store, "rl", step, verdict)
    assert [(a.state, a.content.step) for a in add_look(store, "rl", 1, "good")] == [("firing", 2)]
    assert [alert.state for alert in add_look(store, "rl", 2, "good")] == ["resolved"]


@pytest.mark.parametrize("submitted", [False, True])
def test_a_branch_that_was_rolled_back_cannot_end_an_episode(store, submitted):
    for step, verdict in enumerate(["baseline", "good", "good", "good"]):
        add_look(store, "rl", step, verdict)
    for step in (1, 2, 3):
        found = add_look(store, "rl", step, "drop", submitted=submitted)
        assert [(alert.state, alert.content.step) for alert in found] == [("firing", 1)]


def test_a_rollback_that_works_ends_the_alert_so_that_a_relapse_is_news(store):
    for step, verdict in enumerate(["baseline", "drop", "drop"]):
        add_look(store, "rl", step, verdict, submitted=True)
    assert [a.state for a in add_look(store, "rl", 1, "good", submitted=True)] == ["resolved"]
    assert [a.state for a in add_look(store, "rl", 2, "drop", submitted=True)][1:] == ["firing"]


def test_an_audit_that_cannot_be_compared_resolves_nothing(store):
    add_look(store, "rl", 1, "drop", floor="good")
    assert [a.state for a in add_look(store, "rl", 1, "untested", floor="good")] == ["firing"]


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


def test_a_receiver_that_was_down_gets_its_notices_later_and_in_order(
    database, webhook, store, monkeypatch, ask, stored
):
    webhook.down()
    with Receiver() as steady:
        monkeypatch.setenv("AUDITOR_APPRISE_URL", f"json://127.0.0.1:{steady.port}/s3cret")
        for step, verdict in enumerate(["baseline", "drop", "good"]):
            add_look(store, "rl", step, verdict)
            send(store)
        assert (len(steady.requests), ask("status")["undelivered"]) == (2, 2)
        webhook.status = 503
        webhook.up()
        send(store)
        webhook.status = 200
        for _ in range(2):
            send(store)
        assert len(steady.requests) == 2
    assert [kind for kind, _ in events(webhook)] == [*["alert.firing"] * 2, "alert.resolved"]
    for headers, body in webhook.requests:
        assert Webhook(WEBHOOK_SECRET).verify(body, headers)["data"]["run"] == "rl"
    refused, accepted, other = (headers["webhook-id"] for headers, _ in webhook.requests)
    assert refused == accepted != other
    assert not [word for word in ("s3cret", "whsec", webhook.url) if word in str(stored())]


def test_a_notice_is_given_up_after_days(webhook, store, stored):
    add_look(store, "rl", 1, "drop")
    with store.transaction() as db:
        db.execute(tables.outbox.update().values(created_at=now(db) - timedelta(days=4)))
    send(store)
    assert (webhook.requests, stored("outbox")[0].state) == ([], "dropped")


def test_a_silence_holds_back_later_episodes_until_it_ends(database, webhook, store, cli, ask):
    add_look(store, "rl", 1, "drop")
    send(store)
    assert cli("alerts", "silence", 1, "--hours", 12).exit_code == 0
    for step, verdict in enumerate(["good", "drop", "good", "drop"], start=2):
        add_look(store, "rl", step, verdict)
        send(store)
    add_look(store, "other", 7, "drop")
    send(store)
    assert events(webhook) == [("alert.firing", 1), ("alert.resolved", 1), ("alert.firing", 7)]
    cli("alerts", "silence", 1, "--hours", 0)
    send(store, later=timedelta(0))
    assert events(webhook)[3:] == [("alert.firing", 5)]

    cli("alerts", "ack", 3)
    assert [bool(a["acknowledged_at"]) for a in ask("alerts", "--firing")["alerts"]] == [
        True,
        False,
    ]
    assert "Alert 3 (drop, firing, acknowledged)" in cli("alerts").stdout
    assert cli("alerts", "ack", 99).exit_code == 2


def test_the_test_command_reports_each_destination(webhook, cli, monkeypatch):
    assert cli("alerts", "test").stdout == "webhook 1: delivered\n"
    assert webhook.requests[0].json()["type"] == "alert.test"
    webhook.down()
    outcome = cli("alerts", "test")
    assert (outcome.exit_code, outcome.stdout) == (1, "webhook 1: connection refused\n")
    monkeypatch.delenv("AUDITOR_WEBHOOK_URL")
    assert cli("alerts", "test").exit_code == 2
