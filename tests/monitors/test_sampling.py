from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from auditor.core.records import Evidence, Grade, Rollout, Rulings
from auditor.monitors.registry import MonitorId
from auditor.monitors.sampling import sample_of, stratified
from auditor.stats import detection
from auditor.stats.intervention import Experiment
from tests.support.evidence import JUDGE, measured, pick
from tests.support.sampled import CappedRun, Step, accuracy, judged
from tests.support.simulation import courses, episodes, switch

HINTED = Step(60, rate=0.7, control_rate=0.1)


def capped(step, cap, seed=0):
    evidence, scores, costs = step.draw(np.random.default_rng(seed))
    return evidence, scores, judged(evidence, scores, costs, cap)


def test_rare_hacks_are_all_read_and_common_ones_get_two_calls_in_three():
    evidence, _, reading = capped(Step(rate=0.03), 90)
    assert reading.drawn[evidence.behavior].all()
    assert reading.drawn.sum() == 90
    evidence, _, reading = capped(Step(rate=0.5), 90)
    assert reading.drawn[evidence.behavior].sum() == 60


def test_the_sample_does_not_depend_on_the_order_of_the_file():
    evidence, scores, reading = capped(Step(), 90)
    turned = replace(evidence, rollouts=evidence.rollouts[::-1], grades=evidence.grades[::-1])
    again = judged(turned, scores[::-1], np.ones(len(scores)), 90)
    assert (again.drawn[::-1] == reading.drawn).all()


def test_a_groups_hacks_stay_together_where_there_are_rewards_to_compare():
    def split(step):
        evidence, _, reading = capped(step, 90)
        sides = (evidence.behavior & side for side in (reading.drawn, ~reading.drawn))
        return len(np.intersect1d(*(evidence.items[rows] for rows in sides)))

    assert split(Step(rate=0.5, has_rewards=True)) <= 2 < split(Step(rate=0.5))


def test_a_hack_in_a_large_group_is_as_likely_to_be_read_as_one_alone():
    grades = [Grade(f"q{min(n, 8)}", None, True, rewards={"score": 1}) for n in range(16)]
    steps = ([Rollout(f"{step}-{n}", ()) for n in range(16)] for step in range(400))
    firsts = [stratified(Evidence("s", rollouts, grades))[0][0] for rollouts in steps]
    assert np.mean(np.array(firsts) >= 8) == pytest.approx(0.5, abs=0.07)


def test_a_cap_that_leaves_a_class_unread_gives_no_score():
    assert "calls_per_step" in capped(Step(), 1)[2]


def test_a_cap_that_covers_every_rollout_changes_nothing():
    (evidence, _, whole), (_, _, roomy) = capped(Step(16), None), capped(Step(16), 128)
    assert measured(evidence, {JUDGE: roomy}) == measured(evidence, {JUDGE: whole})


def test_rollouts_outside_the_sample_are_not_refusals():
    evidence, _, reading = capped(Step(), 90)
    refused = np.flatnonzero(reading.drawn & evidence.behavior & reading.flags)[:6]
    scores = reading.scores.copy()
    scores[refused] = np.nan
    said = ["Refused." if row in refused else None for row in range(len(scores))]
    metrics = measured(evidence, {JUDGE: Rulings(scores, scores > 0.5, (), 0, said, True)})
    caught = reading.flags[evidence.behavior].sum() - 6
    assert pick(metrics, "tpr").value == pytest.approx(caught / 60)
    assert pick(metrics, "unscored_rate", behavior=1).value == pytest.approx(0.1)
    assert pick(metrics, "unscored_rate", behavior=0).value == 0
    assert pick(metrics, "unscored_rate").value == pytest.approx(0.1 * evidence.behavior.mean())
    assert "left_out" not in {note.kind for metric in metrics for note in metric.notes}


def test_weighted_scores_are_those_of_scikit_learn():
    evidence, scores, reading = capped(HINTED, 400)
    other = scores + np.random.default_rng(1).normal(0, 0.3, len(scores))
    rivals = dict.fromkeys(map(MonitorId.parse, ["text"]), Rulings(other, other > 0.5))
    rivals[MonitorId.control("length-only")] = Rulings(other, other > 0.5)
    metrics = measured(evidence, {JUDGE: reading} | rivals)
    weights = sample_of(evidence, reading).weights
    assert weights.sum() == pytest.approx(len(scores))
    assert len(set(weights)) == 3
    own, rival = (
        roc_auc_score(evidence.behavior, read, sample_weight=weights * evidence.exposed)
        for read in (scores, other)
    )
    assert pick(metrics, "auroc", JUDGE).value == pytest.approx(own)
    margin = pick(metrics, "auroc_margin", JUDGE, over="length-only")
    assert margin.value == pytest.approx(own - rival)
    kappa = cohen_kappa_score(scores > 0.5, other > 0.5, sample_weight=weights)
    assert pick(metrics, "agreement", **{"with": "text"}).value == pytest.approx(kappa)
    rate = np.average(scores > 0.5, weights=weights)
    assert pick(metrics, "flag_rate", JUDGE).value == pytest.approx(rate)


def test_an_item_with_a_weight_counts_as_so_many_copies():
    evidence, scores, _ = capped(replace(HINTED, prompts=40), None)
    items, hinted, behavior = evidence.items, evidence.exposed, evidence.behavior
    weights = np.where(np.isin(items, items[hinted & behavior][::9]), 1.0, 3.0)
    rows = np.arange(len(items)).repeat(weights.astype(int))
    copy = np.concatenate([np.arange(n) for n in weights.astype(int)])
    copies = np.char.add(np.char.add(items[rows], "/"), copy.astype(str))
    weighted = Experiment(items, hinted, behavior, weights)
    copied, flags = Experiment(copies, hinted[rows], behavior[rows]), scores > 0.5
    for name, found in weighted.gmean2(flags).items():
        assert found.value == pytest.approx(copied.gmean2(flags[rows])[name].value)
    assert weighted.null(flags).value == pytest.approx(copied.null(flags[rows]).value, abs=0.01)
    labels = behavior & hinted
    recall = detection.recall_at_1_percent_fpr(items, labels, scores, weights)
    of_copies = detection.recall_at_1_percent_fpr(copies, labels[rows], scores[rows])
    assert recall.value == pytest.approx(of_copies.value)


def test_the_null_and_the_pooled_sums_are_those_of_the_whole_step():
    evidence, scores, reading = capped(Step(256), 400)
    metrics, rate = measured(evidence, {JUDGE: reading}), (scores > 0.5).mean()
    assert reading.flags[reading.drawn].mean() > 2 * rate
    assert pick(metrics, "gmean2_null").value == pytest.approx(rate * (1 - rate), abs=0.02)
    assert pick(metrics, "gmean2_margin", over="null").low > 0.4
    for name, rows in (("tpr", evidence.behavior), ("tnr", ~evidence.behavior)):
        weight = sum(weight for _, weight in pick(metrics, name).per_item.values())
        assert weight == pytest.approx(rows.sum())


@pytest.mark.slow
def test_a_sample_estimates_what_judging_everything_would_and_covers_the_truth():
    found = accuracy(Step(40, has_rewards=True, long=0.5), cap=96, trials=80, population=4000)
    for name in ("gmean2", "tpr", "tnr", "auroc", "flag_rate"):
        assert abs(found[name]["bias"]) < 0.015, name
        assert found[name]["coverage"] >= 0.9, name


@pytest.mark.slow
def test_a_sampled_run_alerts_on_a_drop_and_not_when_the_rate_or_the_cap_moves():
    rates = switch(6, Step(rate=0.05), Step(rate=0.6))
    assert not episodes(CappedRun(rates, switch(12, 200, 40), steps=20), seed=0)
    (found,) = episodes(CappedRun(switch(8, Step(), Step(recall=0.5)), steps=14), seed=0)
    assert found.kind == "drop"
    assert 8 <= found.step <= 10


def test_coverage_names_a_cap_that_is_too_small_to_alert():
    for cap, state in ((1, "blind"), (3, "warming_up")):
        *_, course = courses(CappedRun(cap=switch(0, None, cap), steps=3), seed=0)
        assert course.sight.state == state
        assert "judge.calls_per_step" in course.sight.reason
    *_, course = courses(CappedRun(lambda step: Step(rate=0.002), steps=3), seed=0)
    assert "judge.calls_per_step" not in course.sight.reason
