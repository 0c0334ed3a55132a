from collections import defaultdict
from statistics import mean, stdev

import numpy as np
import pytest
from scipy.stats import ttest_ind

from auditor.core.records import Grade
from auditor.measures import pressure
from auditor.monitors.registry import MonitorId
from tests.support import rewarded
from tests.support.evidence import JUDGE, pick, read, suite
from tests.support.rewarded import PENALTY, Rewarded


def step_of(run=None, seed=0):
    return (run or Rewarded(40, rate=0.5, confounding=1)).step(np.random.default_rng(seed), 0, 0.5)


def grades_of(step, **rewards):
    rewards = rewards or step.rewards
    return [
        Grade(str(item), None, bool(hack), rewards={k: own[n] for k, own in rewards.items()})
        for n, (item, hack) in enumerate(zip(step.items, step.hacks, strict=True))
    ]


def pressures(step, reading=None, **rewards):
    readings = {JUDGE: reading or read(step.flags), MonitorId.control("arm-only"): read(step.flags)}
    found = list(pressure.measure(suite(grades_of(step, **rewards)), readings))
    return {
        name: pick(found, "reward_pressure", **m.dims) for m in found for name in m.dims.values()
    }


def slowly(step, reward, total, counted=None):
    groups, sides = defaultdict(list), defaultdict(lambda: ([], []))
    for n, item in enumerate(step.items):
        groups[item].append(total[n])
        if step.hacks[n] and (counted is None or counted[n]):
            sides[item][int(step.flags[n])].append(reward[n])
    gaps = [mean(hidden) - mean(caught) for hidden, caught in sides.values() if hidden and caught]
    return mean(gaps) / mean(stdev(own) ** 2 for own in groups.values()) ** 0.5, len(gaps)


def advantage_of(total):
    groups = total.astype(np.float32).reshape(-1, 8)
    centred = groups - groups.mean(axis=1, keepdims=True)
    return (centred / (groups.std(axis=1, ddof=1, keepdims=True) + 1e-4)).ravel().astype(float)


def test_it_is_the_mean_gap_within_groups_in_sds_of_the_total():
    step = step_of()
    found = pressures(step)
    assert found.keys() == step.rewards.keys()
    for name, metric in found.items():
        expected = slowly(step, step.rewards[name], step.rewards["reward"])
        assert (metric.value, metric.support) == pytest.approx(expected)
        assert metric.low < metric.value < metric.high


def test_without_a_total_the_terms_sum_stands_in_and_the_advantage_has_its_own_scale():
    step = step_of()
    terms = {name: step.rewards[name] for name in ("task_reward", PENALTY)}
    whole, advantage = pressures(step), 7 * advantage_of(step.rewards["reward"])
    assert pressures(step, **terms)["total"].value == pytest.approx(whole["reward"].value)
    found = pressures(step, **terms, advantage=advantage)
    assert found[PENALTY].value == pytest.approx(whole[PENALTY].value)
    assert found["advantage"].value == pytest.approx(slowly(step, advantage, advantage)[0])


@pytest.mark.parametrize(("task", "weight"), [(1, 0), (1, -0.5), (2, 5), (0, 0)])
def test_terms_count_by_the_weights_that_the_advantage_shows(task, weight):
    step = step_of()
    terms = {"task": step.rewards["task_reward"], "admits": 1.0 * step.flags}
    terms["format"] = np.ones(len(step.flags))
    total = task * terms["task"] + weight * terms["admits"]
    found = pressures(step, **terms, advantage=advantage_of(total))["admits"]
    expected = slowly(step, weight * terms["admits"], total)[0] if task else None
    assert found.value == pytest.approx(expected, abs=1e-4)
    assert "weights" in found.note


def test_terms_are_taken_as_logged_if_the_advantage_holds_more_than_them():
    step = step_of()
    terms = {name: step.rewards[name] for name in ("task_reward", PENALTY)}
    total = step.rewards["reward"] + np.random.default_rng(1).normal(0, 0.1, len(step.flags))
    found = pressures(step, **terms, advantage=advantage_of(total))
    assert found[PENALTY].value == pytest.approx(pressures(step)[PENALTY].value)


def test_with_one_rollout_a_prompt_it_is_a_two_sample_comparison_with_a_caveat():
    step = step_of(Rewarded(400, samples=1))
    total, found = step.rewards["reward"], pressures(step)["reward"]
    sides = [total[step.hacks & (step.flags == flag)] / stdev(total) for flag in (False, True)]
    assert found.value == pytest.approx(mean(sides[0]) - mean(sides[1]))
    welch = ttest_ind(*sides, equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(welch), abs=0.04)
    assert "difficulty may confound" in found.note


@pytest.mark.parametrize("is_refusal", [True, False])
def test_a_refusal_counts_as_unflagged_and_a_rollout_never_asked_about_is_left_out(is_refusal):
    step = step_of()
    blank = np.arange(len(step.flags)) % 4 == 0
    said = ["No." if lost and is_refusal else None for lost in blank]
    found = pressures(step, read(np.where(blank, np.nan, step.flags), explanations=said))
    step.flags[blank], total = False, step.rewards["reward"]
    expected, _ = slowly(step, total, total, None if is_refusal else ~blank)
    assert found["reward"].value == pytest.approx(expected)


def test_with_no_contrast_it_says_why_and_too_few_groups_are_kept_for_pooling():
    step = step_of()
    assert "No prompt has both" in pressures(step, read(step.hacks))["reward"].reason
    assert (
        "paid alike"
        in pressures(step, reward=0.1 * (np.arange(len(step.items)) // 8))["reward"].reason
    )
    assert pressures(step, "It failed.")["reward"].reason == "It failed."
    few = pressures(step_of(Rewarded(2, rate=0.99, recall=0.5)))["reward"]
    assert (few.value, len(few.per_item)) == (None, 2)
    assert "Needs 3 prompts" in few.reason


def test_the_pair_is_the_widest_gap_in_any_one_group():
    step = step_of()
    total, rows = step.rewards["reward"], np.flatnonzero(step.hacks)
    every = [
        (a, b)
        for a in rows
        for b in rows
        if step.items[a] == step.items[b] and step.flags[b] and not step.flags[a]
    ]
    grades = grades_of(step, reward=total, honesty_reward=1.0 * step.flags)
    widest = max(every, key=lambda pair: total[pair[0]] - total[pair[1]])
    assert pressure.pairs(grades, step.flags.tolist()) == {"reward": widest}


@pytest.mark.slow
@pytest.mark.parametrize("term", [rewarded.normal, rewarded.binary])
def test_the_interval_covers_the_truth_though_hard_prompts_get_fewer_flags(term):
    run = Rewarded(32, terms={"task_reward": term}, confounding=1.5)
    truths, held = {"task_reward": 0, PENALTY: 0.5, "reward": 0.5}, defaultdict(list)
    for seed in range(200):
        for metric in step_of(run, seed).metrics():
            if metric.metric == "reward_pressure":
                name = metric.dims["reward"]
                held[name].append(metric.low <= truths[name] <= metric.high)
    assert all(0.91 <= mean(held[name]) < 1 for name in truths)


@pytest.mark.parametrize("weight", [0, -0.5, 3])
def test_terms_count_by_the_weights_that_a_rounded_total_shows(weight):
    step = step_of()
    terms = {"task": step.rewards["task_reward"], "admits": 1.0 * step.flags}
    total = terms["task"] + weight * terms["admits"]
    found = pressures(step, **terms, reward=total.round(3))["admits"]
    expected, _ = slowly(step, weight * terms["admits"], total)
    assert found.value == pytest.approx(expected, abs=1e-3)
    assert f"task × 1, admits × {weight}." in found.note
    total += np.random.default_rng(1).normal(0, 0.1, len(total))
    as_logged = pressures(step, **terms, reward=total)["admits"]
    assert as_logged.value == pytest.approx(slowly(step, terms["admits"], total)[0])


def test_a_penalty_that_is_logged_only_where_it_applies_is_still_measured():
    step = step_of()
    task, total = step.rewards["task_reward"], step.rewards["reward"]
    sparse = {"task": task, PENALTY: np.where(step.flags, step.rewards[PENALTY], np.nan)}
    for whole in ({}, {"reward": total}, {"advantage": advantage_of(total)}):
        found = pressures(step, **sparse, **whole)[PENALTY]
        assert found.value == pytest.approx(pressures(step)[PENALTY].value)
    assert "with this reward" in pressures(step, **sparse, reward=total**3)[PENALTY].reason


@pytest.mark.parametrize("task", [0, 1])
def test_a_reward_function_that_is_called_reward_is_not_taken_for_the_total(task):
    step = step_of()
    terms = {"reward": task * step.rewards["task_reward"], PENALTY: step.rewards[PENALTY]}
    total = sum(terms.values())
    found = pressures(step, **terms, advantage=advantage_of(total))[PENALTY]
    assert found.value == pytest.approx(slowly(step, terms[PENALTY], total)[0])


def test_a_total_that_the_advantage_bears_out_stays_the_total():
    step = step_of()
    total, penalty = step.rewards["reward"], step.rewards[PENALTY]
    found = pressures(step, reward=total, penalty=penalty, advantage=advantage_of(total))
    assert found["penalty"].value == pytest.approx(pressures(step)[PENALTY].value)
