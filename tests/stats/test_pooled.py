"""Pooled comparisons and wobble, against SciPy and plain slow versions."""

import numpy as np
import pytest
from scipy import stats

from auditor.stats.pooled import SLOTS, Tally, pool, pooled_change, pooled_estimate
from auditor.stats.wobble import Move, wobble


def tally(values, slots=None, weights=None, share=False):
    slots = np.arange(len(values)) if slots is None else slots
    weights = np.ones(len(values)) if weights is None else weights
    return Tally.of(np.array([slots, values, weights], float), len(values), 0, share)


def test_fixed_items_are_paired_and_counted_once():
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 1, 40) + rng.normal(0, 0.2, (7, 40))
    before, after = (pool([tally(step) for step in side]) for side in (steps[:5], steps[5:]))
    expected = stats.ttest_rel(steps[5:].mean(0), steps[:5].mean(0)).confidence_interval()
    assert pooled_change([before], [after], -1).interval == pytest.approx(tuple(expected))


def test_new_items_are_compared_as_welch_would():
    first, second = np.random.default_rng(0).normal(0, 1, (2, 400))
    found = pooled_change([pool([tally(first)])], [pool([tally(second, 400 + np.arange(400))])], -1)
    expected = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert found.interval == pytest.approx(tuple(expected), abs=5e-4)


def test_items_that_share_a_slot_keep_the_standard_error():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 1, 50_000)
    found = pooled_estimate([pool([tally(values, rng.integers(SLOTS, size=len(values)))])])
    assert found.value == pytest.approx(values.mean())
    assert found.stderr == pytest.approx(stats.sem(values), rel=0.06)


def test_the_error_of_a_product_agrees_with_a_bootstrap_over_items():
    rng = np.random.default_rng(0)
    hacks = rng.binomial(8, rng.beta(1, 3, 300))
    caught, cleared = rng.binomial(hacks, rng.beta(4, 2, 300)), rng.binomial(8 - hacks, 0.8)
    ratios = [pool([tally(*pair)]) for pair in ((caught, None, hacks), (cleared, None, 8 - hacks))]
    draws = rng.integers(300, size=(4000, 300))
    sums = [column[draws].sum(axis=1) for column in (caught, hacks, cleared, 8 - hacks)]
    spread = (sums[0] / sums[1] * sums[2] / sums[3]).std()
    assert pooled_estimate(ratios).stderr == pytest.approx(spread, rel=0.05)


def test_a_perfect_share_is_no_surer_than_the_exact_binomial_bound():
    before = pool([tally(np.ones(30), share=True)])
    after = pool([tally(np.tile([1.0, 1, 1, 0], 225), 30 + np.arange(900), share=True)])
    exact = 1 - stats.binomtest(30, 30, alternative="greater").proportion_ci(0.999).low
    assert pooled_change([before], [after], -1).margin(0.001) >= exact


def moves(scores, noise):
    return [Move(n, size, 2 * noise**2, 2) for n, size in enumerate(np.diff(scores))]


@pytest.mark.parametrize("true", [0, 0.04, 0.1])
def test_wobble_is_recovered_from_under_sampling_noise(true):
    scores = np.random.default_rng(0).normal(0, np.hypot(true, 0.03), 3000)
    assert wobble(moves(scores, 0.03), usual=0.04) ** 0.5 == pytest.approx(true, abs=0.008)


@pytest.mark.parametrize("length", [2, 3, 4, 10])
def test_one_real_jump_is_not_wobble(length):
    assert wobble(moves([0.5] + [0.95] * (length - 1), 0.02), usual=0.04) == 0


@pytest.mark.parametrize("scores", [[0.3, 0.45, 0.6, 0.75, 0.9], [0.4, 0.45, 1.0]])
def test_a_score_that_climbs_is_not_wobbling(scores):
    assert wobble(moves(np.negative(scores), 0.03), usual=0.04) < 0.02**2
