"""The change between two audits."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

from auditor.core.errors import NotReportable
from auditor.core.records import Evidence
from auditor.measures.recorder import Recorder
from auditor.measures.registry import spec_of
from auditor.stats.change import change
from auditor.stats.estimate import mean


def metric(values, name="accuracy", first_id=0):
    items = np.arange(first_id, first_id + len(values)).astype(str)
    return Recorder(Evidence("s", [], [])).metric(
        spec_of(name), partial(mean, items, np.array(values))
    )


def test_a_paired_change_agrees_with_scipy():
    rng = np.random.default_rng(0)
    before = rng.uniform(0.2, 0.8, 300)
    after = before + rng.normal(-0.01, 0.05, 300)
    found = change(metric(before), metric(after), 50)
    expected = stats.ttest_rel(after, before).confidence_interval()
    assert (found.paired, found.items, round(found.degrees)) == (True, 300, 299)
    assert found.interval == pytest.approx(tuple(expected), abs=2e-5)


def test_different_items_are_compared_unpaired_as_welch_would():
    before, after = np.random.default_rng(0).uniform(0, 1, (2, 300))
    found = change(metric(before), metric(after, first_id=1000), 50)
    expected = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    assert not found.paired
    assert found.interval == pytest.approx(tuple(expected), abs=1e-4)


def test_a_smaller_audit_is_compared_on_the_items_that_it_shares():
    easy_first = [1.0] * 60 + [0.0] * 140
    found = change(metric(easy_first), metric(easy_first[:60]), 50)
    assert (found.difference, found.items) == (0, 60)
    with pytest.raises(NotReportable, match="needs 50 items, and has 49"):
        change(metric(easy_first), metric(easy_first[:49]), 50)


def test_the_allowance_for_cross_fitting_reaches_the_test():
    plain = metric(np.linspace(0, 1, 100))
    widened = replace(plain, stderr=plain.stderr * 2**0.5)
    assert change(plain, plain, 50).stderr == pytest.approx(0, abs=1e-8)
    assert change(widened, widened, 50).stderr == pytest.approx(plain.stderr * 2**0.5)
