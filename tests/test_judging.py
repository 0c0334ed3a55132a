"""The test behind an alert, and episodes, with no database."""

from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from auditor.alerts.episodes import episodes
from auditor.alerts.judging import Scores, judge
from auditor.config import AlertsConfig
from auditor.errors import NotReportable
from auditor.measures.recording import Recorder
from auditor.records import Evidence
from auditor.stats.change import change
from auditor.stats.estimate import mean
from benchmarks import alerts as benchmark
from tests.simulated import Checkpoint, Suite


def metric(values, name="accuracy", first_id=0):
    items = np.arange(first_id, first_id + len(values)).astype(str)
    return Recorder(Evidence("s", [], [])).metric(name, partial(mean, items, np.array(values)))


def look(before, after, number=1, **settings):
    """Of accuracy, unless the rules say otherwise."""
    config = AlertsConfig.model_validate({"series": [{"metric": "accuracy"}]} | settings)
    names = "accuracy", "behavior_rate", "truncation_rate"
    sides = [
        Scores.of(step, [(metric(values, name), "key") for name in names])
        for step, values in enumerate((before, after))
    ]
    return judge(config, "s", sides[1], sides[0], number)[0]


def falling(by, noise, size=100):
    """Two audits whose difference has exactly this mean and this SD."""
    return np.full(size, 0.6), 0.6 - by + noise * np.tile([1, -1], size // 2)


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


@pytest.mark.parametrize(("number", "series"), [(1, 1), (20, 1), (20, 2)])
def test_each_look_spends_its_share_of_alpha(number, series):
    rules = [{"metric": "accuracy"}, {"metric": "truncation_rate"}][:series]
    critical = stats.t.isf(0.05 / (number * (number + 1)) / series, 99) * 0.3 / 10
    verdicts = [
        look(*falling(critical * factor, 0.3), number, series=rules, min_drop=0.01).verdict
        for factor in (0.99, 1.01)
    ]
    assert [verdict == "drop" for verdict in verdicts] == [False, True]


@pytest.mark.parametrize(
    ("by", "noise", "verdict"),
    [
        (0.11, 0.01, "drop"),
        (0.09, 0.01, "unsure"),
        (0.04, 0.01, "good"),
        (0.06, 0.35, "good"),
        (0.12, 0.35, "unsure"),
        (-0.3, 0.01, "good"),
    ],
)
def test_a_drop_must_be_both_large_and_certain(by, noise, verdict):
    assert look(*falling(by, noise), number=50).verdict == verdict


def test_for_some_metrics_higher_is_worse():
    rules = [{"metric": "truncation_rate", "floor": 0.7}]
    rose, fell = (look(*falling(by, 0.01), series=rules) for by in (-0.2, 0.2))
    assert (rose.verdict, rose.floor_verdict) == ("drop", "floor")
    assert (fell.verdict, fell.floor_verdict) == ("good", "good")


@pytest.mark.parametrize(("floor", "verdict"), [(0.59, "good"), (0.62, "unsure"), (0.7, "floor")])
def test_a_floor_is_crossed_by_the_whole_interval(floor, verdict):
    rules = [{"metric": "accuracy", "floor": floor}]
    assert look(*falling(0, 0.3), series=rules).floor_verdict == verdict


def test_the_detectable_drop_is_caught_four_times_in_five():
    rng, before = np.random.default_rng(0), np.full(100, 0.7)
    size = look(*falling(0, 0.25), number=30, min_drop=0.05).detectable
    audits = before - size + rng.normal(0, 0.25, (400, 100))
    caught = [look(before, after, 30, min_drop=0.05).verdict == "drop" for after in audits]
    assert np.mean(caught) == pytest.approx(0.8, abs=0.06)


def test_a_change_in_behavior_is_never_called_a_plain_drop():
    def kinds(before, after):
        runs = benchmark.verdicts(benchmark.Case("", before), {1: after}, runs=20)
        return set().union(*(run[0] for run in runs))

    healthy = Checkpoint()
    assert kinds(healthy, Checkpoint(rates=(0.15, 0.15))) == {"unreportable"}
    assert kinds(healthy, Checkpoint(rates=(0.45, 0.75))) - {"unsure"} == {"confounded"}
    assert kinds(healthy, Checkpoint(caught=0.3)) - {"confounded"} == {"drop"}


def test_audits_with_other_settings_are_not_compared():
    suite = Suite(np.random.default_rng(0))
    before = benchmark.scores(suite, 0, {"text": Checkpoint()})
    after = benchmark.scores(suite, 1, {"text": Checkpoint(caught=0.1)})
    other = Scores.of(1, [(metric, "other") for metric, _ in after.metrics.values()])
    found = [judge(AlertsConfig(), "simulated", now, before, 1)[0] for now in (after, other)]
    assert [look.verdict for look in found] == ["drop", "untested"]
    assert "differs from the baseline's" in found[1].reason


@given(st.dictionaries(st.integers(0, 30), st.sampled_from([True, False, None])))
def test_episodes_are_the_stretches_between_good_steps(bad):
    decided = [step for step in sorted(bad) if bad[step] is not None]
    expected = [list(steps) for is_bad, steps in groupby(decided, bad.get) if is_bad]
    found = episodes(bad)
    assert [episode.steps for episode in found] == expected
    for episode in found:
        good = [step for step in decided if not bad[step]]
        first = episode.steps[0]
        assert episode.last_good == max((step for step in good if step < first), default=None)
        assert episode.recovered == min((step for step in good if step > first), default=None)
