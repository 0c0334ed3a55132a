"""Probes on several subsets of rows at once, against scikit-learn on each subset alone."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from auditor.core.halves import Halves
from auditor.monitors import dense
from auditor.monitors.pooled import Chunks
from auditor.monitors.probe import ProbeLearner
from probes import ProbeError, fit_logistic, fit_mass_mean, logistic, trainer

HARD = {
    "correlated": lambda x, y, rng: x,
    "separable": lambda x, y, rng: x + 20 * y[:, None] * np.eye(x.shape[1])[0],
    "constant features": lambda x, y, rng: np.where(np.arange(x.shape[1]) % 2, 3.3, x),
    "all zero": lambda x, y, rng: 0 * x,
    "huge and tiny": lambda x, y, rng: x * 10.0 ** rng.integers(-20, 30, x.shape[1]),
    "far from zero": lambda x, y, rng: x + 1e4,
    "one huge row": lambda x, y, rng: np.vstack([1e6 * x[:1], x[1:]]),
    "repeated rows": lambda x, y, rng: x[np.arange(len(x)) % 5],
    "nearly one feature": lambda x, y, rng: x[:, -1:] + 1e-3 * x,
    "sparse": lambda x, y, rng: x * (rng.random(x.shape) < 0.05),
}


def folded(rows, width, layers=1, folds=3):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) // folds % 3 == 0
    states = rng.normal(size=(rows, layers, width)) + 2 * rng.normal(size=(rows, layers, 1))
    states[:, :, 0] += labels[:, None]
    return states.astype(np.float32), labels, np.arange(rows) % folds != np.arange(folds)[:, None]


def logits(fit, states):
    """[subsets, layers, penalties, rows]"""
    weight, bias = (part.double().numpy() for part in fit)
    return weight @ states.astype(float).transpose(1, 2, 0) + bias[..., None]


def fitted(states, labels, subsets, penalties=dense.PENALTIES):
    states, labels, subsets = map(torch.tensor, (states, labels, subsets))
    return fit_logistic(states, labels, penalties, subsets)


def standardised(x, rows):
    return StandardScaler().fit(x[rows].astype(float)).transform(x.astype(float))


def reference(x, labels, rows, penalty):
    x = standardised(x, rows)
    model = LogisticRegression(
        C=1 / (penalty * rows.sum()), class_weight="balanced", solver="newton-cholesky", tol=1e-11
    )
    return model.fit(x[rows], labels[rows]).decision_function(x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Line search")  # Its start is the minimum, if all is zero.
@pytest.mark.parametrize("penalties", [(0.01, 10), (1e-6,)])
@pytest.mark.parametrize(("rows", "width"), [(6, 1), (6, 40), (30, 70), (90, 20)])
@pytest.mark.parametrize("case", HARD)
def test_hard_cases_equal_scikit_learn(case, rows, width, penalties):
    states, labels, subsets = folded(rows, width)
    states[:, 0] = HARD[case](states[:, 0], labels, np.random.default_rng(1))
    found = logits(fitted(states, labels, subsets, penalties), states)
    for own, kept in zip(found[:2, 0], subsets, strict=False):
        # A weight may be off by 0.01, and a held-out row can be any number of SDs away.
        far = np.abs(standardised(states[:, 0], kept)).max(axis=1) * ~kept
        for scores, penalty in zip(own, penalties, strict=True):
            expected = reference(states[:, 0], labels, kept, penalty)
            allowed = 0.03 + 0.01 * np.abs(expected) + 0.01 * far
            np.testing.assert_array_less(np.abs(scores - expected), allowed)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("size", "at_once"), [(2, 1), (1, 2)])
def test_each_fold_is_standardised_by_its_own_rows_across_blocks(monkeypatch, size, at_once):
    monkeypatch.setattr(trainer, "_blocks", lambda *_: (size, at_once))
    states, labels, subsets = folded(140, 10, layers=3, folds=7)
    states[~subsets[0]] = 5 * states[~subsets[0]] + 3
    penalties = 0.1, 10, 0.01
    found = logits(fitted(states, labels, subsets, penalties), states)
    for fold, layer, index in np.ndindex(2, 3, 3):
        expected = reference(states[:, layer], labels, subsets[fold], penalties[index])
        assert found[fold, layer, index] == pytest.approx(expected, abs=0.02)


def test_states_large_enough_for_other_kernels_equal_scikit_learn():
    states, labels, subsets = folded(1400, 200, layers=2)
    found = logits(fitted(states, labels, subsets), states)[2, 1]
    for scores, penalty in zip(found, dense.PENALTIES, strict=True):
        expected = reference(states[:, 1], labels, subsets[2], penalty)
        assert scores == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("rows", "width"), [(150, 40), (1400, 200)])
def test_labels_outside_a_subset_change_no_bit_of_its_fit(rows, width):
    states, labels, subsets = folded(rows, width, layers=2, folds=5)
    before = fitted(states, labels, subsets)
    after = fitted(states, np.where(subsets[0], labels, states[:, 0, 1] > 0), subsets)
    for old, new in zip(before, after, strict=True):
        assert torch.equal(old[0], new[0])
        assert not torch.equal(old[1], new[1])


def test_mass_mean_on_subsets_is_each_ones_difference_of_means():
    states, labels, subsets = folded(60, 8, layers=2)
    found = logits(fit_mass_mean(*map(torch.tensor, (states, labels, subsets))), states)
    for scores, rows in zip(found[:, 1, 0], subsets, strict=True):
        x = StandardScaler().fit(states[rows, 1]).transform(states[:, 1])
        positive, negative = x[rows & labels].mean(axis=0), x[rows & ~labels].mean(axis=0)
        expected = (x - (positive + negative) / 2) @ (positive - negative)
        assert scores == pytest.approx(expected, abs=1e-4)


def test_a_probe_records_the_spread_of_its_own_rows():
    states, labels, subsets = folded(60, 8, layers=2)
    states = states.astype(np.float16).astype(np.float32)
    learner = ProbeLearner([{}, {}], lambda _: None, "logistic", attends=False)
    fits = learner.fit_subsets(
        Chunks(Halves.of(states[:, None]), np.ones((60, 1), int)), labels, subsets
    )
    for fit, rows in zip(fits, subsets, strict=True):
        gap = states[rows & labels].mean(axis=0) - states[rows & ~labels].mean(axis=0)
        assert fit["gap"][:, -1] == pytest.approx(gap, abs=1e-5)
        assert fit["variance"][:, -1] == pytest.approx(states[rows].var(axis=0), rel=1e-5)


def test_equal_rows_get_equal_scores():
    states, labels, subsets = folded(60, 77, layers=2)
    fit = dense.fit_heads("logistic", states, labels, subsets)[0]
    scores = dense.score_heads(fit, states[[0] * 37])
    assert (scores == dense.score_heads(fit, states[:1])).all()


def test_fitting_leaves_the_states_as_they_were():
    states, labels, subsets = folded(30, 4)
    dense.fit_heads("logistic", given := states.copy(), labels, subsets)
    assert np.array_equal(given, states)


def test_a_fit_that_has_not_converged_is_refused(monkeypatch):
    monkeypatch.setattr(logistic, "_STEPS", 3)
    with pytest.raises(ProbeError, match=r"didn't converge at a penalty of 0\.01"):
        fitted(*folded(90, 60))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y, rows: (x, y, rows & y), "include both"),
        (lambda x, y, rows: (x, y, rows[:, 1:]), r"boolean mask \[subsets, 30\]"),
        (lambda x, y, rows: (x, y, rows * 1), "boolean mask"),
        (lambda x, y, rows: (np.where(x > 3, np.inf, x), y, rows), "infinity"),
        (lambda x, y, rows: (x, y, rows, [1, 0]), "above 0"),
        (lambda x, y, rows: (x, y, rows, [np.nan]), "above 0"),
    ],
)
def test_bad_subsets_and_penalties_are_named(spoil, message):
    with pytest.raises(ProbeError, match=message):
        fitted(*spoil(*folded(30, 4)))
