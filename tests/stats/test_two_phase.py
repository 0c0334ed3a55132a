"""A frame's mean and error, against the ordinary estimator and against repeated draws."""

import numpy as np
import pytest

from auditor.stats.estimate import mean
from auditor.stats.two_phase import Frame


def test_with_every_rollout_read_it_is_the_mean_clustered_by_item():
    rng = np.random.default_rng(0)
    items, strata = rng.permutation(np.arange(200) % 37), rng.integers(3, size=200)
    has = (rng.random(200) < 0.2 + 0.2 * strata).astype(float)
    found = Frame(items, rng.integers(4, size=200), strata, np.arange(200), 37).share(has)
    plain = mean(items, has)
    assert (found.value, *found.interval) == pytest.approx((plain.value, *plain.interval))


def test_a_sample_that_favours_one_stratum_is_weighted_back_with_a_true_error():
    rng, items, found = np.random.default_rng(0), np.arange(400) // 4, []
    for _ in range(150):
        strata = (rng.random(400) < rng.beta(1, 4, 100)[items]).astype(int)
        has = (rng.random(400) < np.array([0.9, 0.2])[strata]).astype(float)
        read = np.concatenate([rng.permutation(np.flatnonzero(strata == s))[:30] for s in (0, 1)])
        share = Frame(items, 0 * items, strata, read, 100).share(has[read])
        found.append((share.value, share.spread))
    values, variances = np.array(found).T
    assert values.mean() == pytest.approx(0.8 * 0.9 + 0.2 * 0.2, abs=0.015)
    assert variances.mean() ** 0.5 == pytest.approx(values.std(), rel=0.2)
