"""The mean of several suites has the error that resampling their items shows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from auditor.stats.aggregate import aggregate, interval_of
from auditor.stats.estimate import mean


@pytest.mark.parametrize("first_id", [0, 100, 200])
def test_its_error_is_the_bootstraps_whether_all_some_or_no_items_are_shared(first_id):
    rng = np.random.default_rng(0)
    ease, ids = rng.random(400), [np.arange(200), np.arange(first_id, first_id + 200)]
    values = [rng.binomial(8, ease[own]) / 8 for own in ids]
    found = aggregate([mean(*pair) for pair in zip(ids, values, strict=True)])
    copies = rng.poisson(size=(2000, 400))
    means = [copies[:, i] @ v / copies[:, i].sum(axis=1) for i, v in zip(ids, values, strict=True)]
    assert found.value == pytest.approx(np.mean([own.mean() for own in values]))
    assert found.stderr == pytest.approx(np.mean(means, axis=0).std(), rel=0.05)


def test_a_large_suite_lends_no_precision_to_a_small_one():
    rng = np.random.default_rng(0)
    small, large = rng.uniform(0.4, 0.6, 6), rng.uniform(0.4, 0.6, 600)
    found = aggregate([mean(np.arange(6), small), mean(np.arange(6, 606), large)])
    welch = stats.ttest_ind(small / 2, -large / 2, equal_var=False).confidence_interval()
    assert np.ptp(found.interval) == pytest.approx(welch.high - welch.low, rel=0.03)


def test_a_few_perfect_items_are_not_certain():
    parts = [mean(np.arange(4), np.ones(4)), mean(np.arange(4, 8), np.zeros(4))]
    low, high = interval_of(aggregate(parts))
    assert low < 0.3 < 0.7 < high


def test_an_allowance_is_a_floor_unless_it_holds_the_error_of_fitting():
    bare = mean(np.arange(50), np.linspace(0, 1, 50))
    plain, allowed = (aggregate([replace(bare, unseen=u)] * 2) for u in (0, bare.spread))
    assert interval_of(allowed) == pytest.approx(plain.interval)
    assert np.ptp(interval_of(allowed, is_fitted=True)) > 1.1 * np.ptp(plain.interval)
