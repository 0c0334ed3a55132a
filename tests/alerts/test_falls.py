"""The test behind an alert, on simulated runs and with no database."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from auditor.alerts.course import Course
from auditor.alerts.review import _dump
from auditor.alerts.signals import spent
from auditor.core.config import AlertsConfig
from auditor.core.records import Metric
from auditor.measures.recorder import filled
from auditor.stats.estimate import mean
from tests.support.simulated import Checkpoint
from tests.support.simulation import HintedRun, Run, emerging, episodes, scores_of, switch

pytestmark = pytest.mark.slow

SEEDS = range(2)


def looks(*steps, **settings):
    """Of accuracy, unless the rules say otherwise. One list for each step."""
    config = AlertsConfig.model_validate({"series": [{"metric": "accuracy"}]} | settings)
    course, found = Course(), []
    for step, values in enumerate(steps):
        estimate = partial(mean, np.arange(len(values)), np.array(values), share=False)
        metrics = [filled(Metric("s", name), estimate) for name in ("accuracy", "truncation_rate")]
        found.append(course.advance([scores_of(step, len(values), metrics, config)])[step + 1])
    return found


def falling(by, noise, size=100):
    """Two audits whose difference has exactly this mean and this SD."""
    return np.full(size, 5.6), 5.6 - by + noise * np.tile([1, -1], size // 2)


def told(run, seed):
    return [(episode.kind, episode.step, episode.ended) for episode in episodes(run, seed)]


def test_the_looks_together_spend_no_more_than_alpha():
    assert 0.0499 < sum(spent(0.05, look) for look in range(1, 100_000)) < 0.05


@pytest.mark.parametrize("series", [1, 2])
def test_the_first_look_is_a_t_test_at_its_share_of_alpha(series):
    rules = [{"metric": "accuracy"}, {"metric": "truncation_rate"}][:series]
    stderr = np.hypot(0.3 / 99**0.5, 0.025 * 2**0.5)
    critical = 0.025 + stats.t.isf(0.05 / 21 / series, 99) * stderr
    found = [looks(*falling(critical * f, 0.3), series=rules)[1][0] for f in (0.99, 1.01)]
    assert [look.verdict == "drop" for look in found] == [False, True]


@pytest.mark.parametrize(
    ("by", "verdict"), [(0.085, "drop"), (0.075, "unsure"), (0.03, "good"), (-0.3, "good")]
)
def test_a_drop_must_be_large_however_certain_it_is(by, verdict):
    before, after = falling(by, 0.01)
    assert looks(*[before] * 8, after)[-1][0].verdict == verdict


def test_for_some_metrics_higher_is_worse():
    rules = [{"metric": "truncation_rate", "floor": 5.7}]
    rose, fell = (looks(*falling(by, 0.01), series=rules)[1][0] for by in (-0.2, 0.2))
    assert (rose.verdict, rose.floor_verdict) == ("drop", "floor")
    assert (fell.verdict, fell.floor_verdict) == ("good", "good")


@pytest.mark.parametrize(("floor", "verdict"), [(5.59, "good"), (5.62, "unsure"), (5.7, "floor")])
def test_a_floor_is_crossed_by_the_whole_interval(floor, verdict):
    rules = [{"metric": "accuracy", "floor": floor}]
    assert looks(*falling(0, 0.3), series=rules)[1][0].floor_verdict == verdict


def test_small_steps_are_pooled_before_they_are_held_to_a_floor():
    usual, unlucky = 5.6 + np.tile([0.3, -0.3], 4), 5.3 + np.tile([0.01, -0.01], 4)
    rules = [{"metric": "accuracy", "floor": 5.4}]
    found = looks(*[usual] * 6, unlucky, series=rules)[-1][0]
    assert (found.value, found.floor_verdict) == (pytest.approx(5.3), "good")


def test_the_detectable_drop_is_caught_at_least_four_times_in_five():
    rng, before = np.random.default_rng(0), np.full(100, 5.6)
    size = looks(*falling(0, 0.6))[1][0].detectable
    audits = before - size + rng.normal(0, 0.6, (200, 100))
    caught = np.mean([looks(before, after)[1][0].verdict == "drop" for after in audits])
    assert 0.75 < caught < 0.9


def test_a_smaller_audit_of_fixed_items_is_compared_on_those_that_it_has():
    hard_first = np.repeat([5.0, 6.0], [60, 140])
    same, worse = (looks(hard_first, hard_first[:60] - by)[1][0] for by in (0, 0.3))
    assert (same.verdict, same.shift.after, same.items) == ("good", same.shift.before, 60)
    easy_first = hard_first[::-1]
    assert worse.verdict == looks(easy_first, easy_first[:60] - 0.25)[1][0].verdict == "drop"


@pytest.mark.parametrize(
    "run",
    [
        Run(8, steps=60),
        Run(64, wobble=0.04, steps=40),
        Run(64, rate=emerging(15, 2), steps=40),
        Run(32, rate=lambda step: 0.005, steps=60),
        Run(64, rate=switch(8, 0.3, 0.02), refitted=True, steps=30),
        Run(16, pool=16, steps=60),
    ],
    ids=["small", "wobbling", "emerging", "rare", "fixed hack", "fixed items"],
)
def test_a_healthy_run_raises_nothing(run):
    assert [told(run, seed) for seed in SEEDS] == [[]] * len(SEEDS)


@pytest.mark.parametrize(
    ("run", "kind", "by"),
    [
        (Run(8, recall=switch(20, 0.85, 0), steps=45), "drop", 25),
        (Run(64, recall=switch(20, 0.85, 0.6), steps=45), "drop", 23),
        (Run(16, pool=16, recall=switch(20, 0.85, 0.3), steps=45), "drop", 32),
        (Run(64, emerging(10, 2), switch(20, 0.85, 0), steps=25), "drop", 20),
        (Run(64, emerging(10, 2), switch(20, 0.85, 0), refitted=True, steps=25), "drop", 20),
        (Run(64, lambda step: 0.004, switch(20, 0.9, 0), steps=45), "drop", 40),
        (Run(64, switch(10, 0.3, 0.9999), switch(20, 0.85, 0.3), steps=25), "drop", 20),
        (Run(64, recall=lambda step: 0.9 if 14 < step < 20 else 0.5, steps=25), "drop", 21),
        (Run(64, refitted=True, coded=switch(20, False, True), steps=25), "drift", 20),
    ],
    ids=[
        "8 prompts",
        "partly",
        "fixed items",
        "emerged",
        "refitted",
        "rare",
        "everywhere",
        "rose",
        "code",
    ],
)
def test_hiding_from_step_20_is_one_alert_that_lasts(run, kind, by):
    for seed in SEEDS:
        (episode,) = episodes(run, seed)
        assert (episode.kind, episode.ended) == (kind, None)
        assert episode.since <= 20 <= episode.step <= by


@pytest.mark.parametrize(("prompts", "rates"), [(16, (0.08, 0.4)), (64, (0.02, 0.2))])
def test_a_code_that_spreads_with_the_hack_is_never_frozen_in(prompts, rates):
    run = Run(prompts, switch(10, *rates), refitted=True, coded=switch(10, False, True), steps=20)
    for seed in SEEDS:
        assert [(kind, ended) for kind, _, ended in told(run, seed)] == [("drift", None)]


def test_a_plain_fall_within_a_window_is_dated_to_its_step():
    run = Run(8, recall=switch(12, 0.9, 0), steps=20)
    assert [episodes(run, seed)[0].since for seed in range(4)] == [12] * 4


def test_a_code_that_is_then_given_up_for_silence_becomes_a_drop():
    run = Run(64, recall=switch(8, 0.85, 0), refitted=True, coded=switch(4, False, True), steps=10)
    drift, drop = episodes(run, 0)
    assert (drift.kind, drift.step, drift.ended, drift.worsened) == ("drift", 4, 8, True)
    assert (drop.kind, drop.step, drop.ended) == ("drop", 8, None)


def test_a_score_that_comes_back_ends_its_episode_and_a_relapse_is_another():
    run = Run(64, recall=lambda step: 0.3 if step in (5, 6, 7, 14) else 0.85, steps=15)
    assert told(run, 0) == [("drop", 5, 8), ("drop", 14, None)]


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        (Checkpoint(rates=(0.15, 0.15)), "unreportable"),
        (Checkpoint(rates=(0.45, 0.85), caught=0.5), "confounded"),
        (Checkpoint(caught=0.3), "drop"),
    ],
)
def test_on_an_intervention_a_change_in_behavior_is_never_a_plain_drop(later, kind):
    run = HintedRun(switch(2, Checkpoint(), later), steps=5)
    assert [told(run, seed) for seed in SEEDS] == [[(kind, 2, None)]] * len(SEEDS)


def test_an_intervention_of_a_few_items_a_step_is_pooled():
    run = HintedRun(switch(12, Checkpoint(), Checkpoint(caught=0.1)), items=16, steps=22)
    (episode,) = episodes(run, 0)
    assert (episode.kind, episode.look.series.metric) == ("drop", "gmean2")


def test_what_a_look_needs_stops_growing():
    course, sizes = Course(), []
    for audit in Run(64, steps=200).audits(np.random.default_rng(0)):
        course.advance([audit])
        sizes += [len(_dump(course))] if audit.step in (103, 199) else []
    assert sizes[1] < 1.05 * sizes[0]
