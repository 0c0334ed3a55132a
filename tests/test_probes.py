import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auditor import Probe, ProbeError, fit_probe, pool
from probes import RunningPool, chunk_sums, fit_logistic


def problem(rows=150, width=20, seed=0):
    """Three layers of correlated, badly scaled features with unequal classes."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < 0.25
    states = rng.normal(size=(rows, 3, width)) + 2 * rng.normal(size=(rows, 3, 1))
    states[:, :, :3] += labels[:, None, None] * np.array([0, 1, 6])[:, None]
    states = states * np.exp(rng.normal(0, 2, width)) + rng.normal(0, 3, width)
    return torch.tensor(states, dtype=torch.float32), torch.tensor(labels)


@pytest.mark.parametrize(("rows", "width"), [(150, 20), (40, 200)])
def test_every_layer_and_penalty_equals_scikit_learn(rows, width):
    (states, labels), penalties = problem(rows, width), [10, 0.1, 0.01]
    weight, bias = fit_logistic(states, labels, penalties)
    for layer, x in enumerate(states.double().numpy().transpose(1, 0, 2)):
        for i, penalty in enumerate(penalties):
            model = LogisticRegression(
                C=1 / (penalty * rows), class_weight="balanced", tol=1e-9, max_iter=5000
            )
            expected = make_pipeline(StandardScaler(), model).fit(x, labels).decision_function(x)
            assert x @ weight[layer, i].numpy() + bias[layer, i].item() == pytest.approx(
                expected, abs=0.02
            )


def test_mass_mean_ranks_as_the_nearest_class_mean():
    states, labels = problem()
    x, y = StandardScaler().fit_transform(states[:, 1].double()), labels.numpy()
    far, near = (((x - x[rows].mean(axis=0)) ** 2).sum(axis=1) for rows in (~y, y))
    scores = fit_probe(states, labels, kind="mass-mean").score(states)[:, 1]
    assert scores.numpy() == pytest.approx((far - near) / 2, abs=0.01)


def test_a_constant_layer_gives_constant_scores():
    states, labels = problem()
    states[:, 0] = 3.3
    states[:, 0, 0] = 0
    assert fit_probe(states, labels).score(states)[:, 0].abs().max() < 1e-3


def test_a_saved_probe_scores_the_same_and_names_its_model(tmp_path):
    states, labels = problem()
    probe = fit_probe(states, labels, layers=[0, 4, 8], model="org/model")
    probe.save(tmp_path / "probe.safetensors")
    loaded = Probe.load(tmp_path / "probe.safetensors")
    assert torch.equal(loaded.score(states), probe.score(states))
    with pytest.raises(ProbeError, match=r"layers \[0, 4, 8\] of org/model.*got \[150, 3, 5\]"):
        loaded.score(states[..., :5])


def test_other_files_are_not_loaded_as_probes(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other")
    with pytest.raises(ProbeError, match="a probe has 'linear-probe/1'"):
        Probe.load(tmp_path / "other")
    with pytest.raises(ProbeError, match="Can't read"):
        Probe.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x * torch.nan, y), "NaN"),
        (lambda x, y: (x, y & False), "include both"),
        (lambda x, y: (x, y * 2), "0 or 1"),
        (lambda x, y: (x[:, 0], y), r"\[n, layers, width\]"),
    ],
)
def test_bad_training_data_is_named(spoil, message):
    with pytest.raises(ProbeError, match=message):
        fit_probe(*spoil(*problem()))


def test_pooling_ignores_padding_on_either_side():
    states = torch.randn(2, 4, 3, 5, generator=torch.Generator())
    states[0, 0] = torch.nan
    mask = torch.tensor([[0, 1, 1, 1], [1, 1, 0, 0]])
    assert torch.allclose(
        pool(states, mask), torch.stack([states[0, 1:].mean(0), states[1, :2].mean(0)])
    )
    assert torch.equal(pool(states, mask, how="last"), torch.stack([states[0, 3], states[1, 1]]))
    with pytest.raises(ProbeError, match="no token"):
        pool(states, mask * 0)


@given(st.integers(0, 70), st.integers(0, 5))
def test_a_running_pool_equals_pooling_afterwards(kept, extra):
    states = torch.randn(kept + extra, 2, 3, generator=torch.Generator())
    running = RunningPool(torch.zeros(2, 3), chunks=4, lookback=5)
    for state in states:
        running.add(state)
    (sums, counts), (expected_sums, expected_counts) = (
        running.close(kept),
        chunk_sums(states[:kept], 4),
    )
    assert torch.equal(counts, expected_counts)
    assert torch.allclose(sums, expected_sums, atol=1e-5)
    assert torch.allclose(sums.sum(0), states[:kept].sum(0), atol=1e-4)
