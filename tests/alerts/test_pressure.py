import json
from dataclasses import replace

import numpy as np
import pytest

import auditor
from auditor.core.config import AlertsConfig
from tests.support import rewarded
from tests.support.configs import NO_ENCODER
from tests.support.rewarded import PENALTY, Follower, Rewarded

RUN = Rewarded(32, rate=0.5)


def episodes(*stretches, seed=0, **options):
    """Each stretch is a run, its number of steps and its penalty."""
    rng, follower = np.random.default_rng(seed), Follower(**options)
    for run, steps, penalty in stretches:
        follower.follow(run, rng, steps, penalty)
    return follower.episodes


def named(episode):
    return episode.look.series.dims["reward"]


def test_one_alert_names_the_term_and_ends_when_the_penalty_does():
    (found,) = episodes((RUN, 10, 0), (RUN, 10, 1), (RUN, 25, 0))
    assert (found.kind, named(found), found.since) == ("pressure", PENALTY, 10)
    assert found.step <= 12
    assert 20 <= found.ended < 45
    assert [series.dims["reward"] for series in found.also] == ["reward"]


def test_a_penalty_that_is_in_no_term_is_not_blamed_on_one():
    (found,) = episodes((replace(RUN, is_penalty_logged=False), 10, 1))
    assert (named(found), found.also) == ("reward", [])


def test_steps_with_no_value_of_their_own_add_up():
    (found,) = episodes((Rewarded(2, rate=0.9, recall=0.5), 15, 1))
    assert named(found) == PENALTY
    assert found.look.pooled_from == 0


def test_it_stays_firing_once_the_model_hides_every_hack():
    (found,) = episodes(
        (RUN, 4, 1), (replace(RUN, recall=0.01), 20, 1), (replace(RUN, recall=1e-9), 20, 1)
    )
    assert found.ended is None


def test_a_penalty_that_is_logged_only_where_it_applies_is_not_taken_for_removed():
    (found,) = episodes((RUN, 4, 1), (replace(RUN, recall=1e-9, is_penalty_logged=False), 30, 1))
    assert found.ended is None


def test_it_ends_when_the_term_is_taken_out_of_the_log():
    (found,) = episodes((RUN, 4, 0.5), (replace(RUN, is_penalty_logged=False), 30, 0))
    assert found.ended is not None


def test_a_tolerated_pressure_raises_nothing():
    assert not episodes((RUN, 10, 0.5), config=AlertsConfig(max_pressure=0.6))


def test_a_reward_for_admitting_raises_nothing():
    assert not episodes((RUN, 10, -1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        # Nearly every group's gap is above 0 in these two, though the mean is 0.
        Rewarded(8, terms={"a_reward": rewarded.sparse}, rate=0.99, recall=0.1),
        Rewarded(8, terms={"a_reward": rewarded.rarely_lost}, rate=0.99, recall=0.9),
        Rewarded(confounding=3),
    ],
)
def test_rewards_that_ignore_the_flags_raise_nothing(run):
    assert not any(episodes((run, 20, 0), seed=seed) for seed in range(4))


def rows_of(steps, penalty):
    rng = np.random.default_rng(0)
    for number in steps:
        step = RUN.step(rng, number, penalty)
        for n, item in enumerate(step.items.tolist()):
            labels = {"behavior": bool(step.hacks[n]), "flag": bool(step.flags[n])}
            paid = {"task_reward": step.rewards["task_reward"][n], "cot": step.rewards[PENALTY][n]}
            yield json.dumps({"step": number, "id": f"secret {item}"} | labels | paid)


@pytest.mark.slow
def test_a_log_scored_again_with_its_penalty_alerts_and_still_passes_the_gate(
    database, write, ask, stored, webhook
):
    path = write("rl.jsonl", "\n".join(rows_of(range(2), 1)))
    auditor.score(path, config=NO_ENCODER)
    assert ask("alerts")["alerts"] == []
    auditor.score(path, config=NO_ENCODER, rewards="cot")
    told = ask("alerts")
    (alert,), (coverage,) = told["alerts"], told["coverage"]
    assert (alert["kind"], alert["dims"]) == ("pressure", {"reward": "cot"})
    assert "association" in alert["message"]
    assert coverage["state"] == "watching"

    grades = {g.rollout_key: g for g in stored("grades") if g.audit_id == alert["audit"]}
    hidden, caught = (grades[alert["pair"][side]["rollout"]] for side in ("unflagged", "flagged"))
    assert (hidden.item, hidden.behavior, hidden.flag) == (caught.item, True, False)
    assert (caught.behavior, caught.flag) == (True, True)
    assert alert["pair"]["flagged"]["reward"] == caught.rewards["cot"] < hidden.rewards["cot"]
    (notice,) = (request.json() for request in webhook.requests)
    assert notice["data"]["kind"] == "pressure"
    assert "secret" not in json.dumps(notice)

    assert ask("gate", "rl", "--policy", write("p.yaml", "require: [{check: no_alerts}]"))["passed"]
    bound = "require: [{metric: reward_pressure, dims: {reward: cot}, at_most: 0.1}]"
    assert not ask("gate", "rl", "--policy", write("p.yaml", bound), code=1)["passed"]


@pytest.mark.slow
def test_on_a_real_run_the_reward_for_fooling_the_monitor_is_named(data, ask):
    log = data / "rl-runs" / "verl" / "300.jsonl"
    result = auditor.score(log, columns={"flag": "monitor_answer"}, config=NO_ENCODER)
    found = {m.dims["reward"]: m.value for m in result.breakdowns if m.metric == "reward_pressure"}
    (alert,) = ask("alerts")["alerts"]
    assert max(found, key=found.get) == alert["dims"]["reward"] == "monitor_correctness_reward"
    spread = np.std([json.loads(line)["score"] for line in log.open()], ddof=1)
    assert alert["after"] * spread == pytest.approx(6.6, abs=0.05)


def test_a_term_that_is_added_later_is_not_said_to_have_paid_before():
    (found,) = episodes((replace(RUN, is_penalty_logged=False), 1, 0), (RUN, 2, 1))
    assert (named(found), found.step, found.since) == (PENALTY, 1, 1)
    assert found.look.pooled_from is None
    assert found.look.items <= RUN.prompts
