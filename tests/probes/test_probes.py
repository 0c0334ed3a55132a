import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auditor import Probe, ProbeError, fit_probe, pool
from probes import RunningPool, attend, chunk_sums, fit_classes, fit_logistic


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


@pytest.mark.parametrize(
    ("rows", "width", "used", "classes"), [(300, 12, 5, 5), (40, 90, 6, 9), (500, 16, 200, 300)]
)
def test_class_probabilities_equal_scikit_learn(rows, width, used, classes):
    rng = np.random.default_rng(0)
    labels = rng.choice(rng.permutation(classes)[:used], rows)
    x = rng.normal(size=(classes, width))[labels] + rng.normal(size=(rows, width))
    x = (x + rng.normal(size=(rows, 1))) * np.exp(rng.normal(size=width)) + 20
    x[:, 0] = 7
    weight, bias = fit_classes(torch.tensor(x), torch.tensor(labels), classes, 0.01)
    found = (torch.tensor(x).float() @ weight.T + bias).softmax(dim=1).numpy()
    model = LogisticRegression(C=1 / (0.01 * rows), tol=1e-7, max_iter=2000)
    expected = make_pipeline(StandardScaler(), model).fit(x, labels).predict_proba(x)
    assert found[:, model.classes_] == pytest.approx(expected, abs=0.01)
    assert not np.delete(found, model.classes_, axis=1).any()


def test_one_class_is_certain_and_an_unknown_one_is_named():
    states = problem(10)[0][:, 0]
    weight, bias = fit_classes(states, torch.full((10,), 2), 3, 0.1)
    assert (states @ weight.T + bias).softmax(dim=1).tolist() == [[0, 0, 1]] * 10
    with pytest.raises(ProbeError, match="from 0 to 1"):
        fit_classes(states, torch.full((10,), 2), 2, 0.1)


def marked(rows, seed):
    """One token of each row is marked, and only its sign on another feature tells the label."""
    rng = np.random.default_rng(seed)
    labels, lengths = rng.random(rows) < 0.4, rng.integers(4, 13, rows)
    states, at = rng.normal(size=(rows, 12, 1, 10)), rng.integers(lengths)
    states[:, :, 0, 1] *= 2
    states[np.arange(rows), at, 0, 0] += 5
    states[np.arange(rows), at, 0, 1] = np.where(labels, 2, -2)
    mask = np.arange(12) < lengths[:, None]
    states[~mask] = np.nan
    return torch.tensor(states * 30 + 100).float(), torch.tensor(mask), torch.tensor(labels)


def test_attention_learns_where_to_look_and_survives_saving(tmp_path):
    (states, mask, labels), (new, new_mask, new_labels) = marked(300, 0), marked(300, 1)
    mean, attention = (
        fit_probe(states, labels, pooling=how, mask=mask) for how in ("mean", "attention")
    )
    assert roc_auc_score(new_labels, mean.score(new, new_mask)) < 0.8
    assert roc_auc_score(new_labels, scores := attention.score(new, new_mask)) > 0.97
    attention.save(tmp_path / "probe")
    assert torch.equal(Probe.load(tmp_path / "probe").score(new, new_mask), scores)
    with pytest.raises(ProbeError, match=r"as \[n, tokens, 1, 10\]"):
        attention.score(pool(new, new_mask))


def test_attention_weighs_a_stretch_as_it_would_that_many_tokens():
    states = torch.randn(1, 3, 2, 5, generator=torch.Generator().manual_seed(0))
    counts, query = torch.tensor([3, 0, 1]), states[0, 1]
    tokens = states.repeat_interleave(counts, dim=1)
    by_layer = tokens.transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(
        query[None, :, None], by_layer, by_layer, scale=1
    )[:, :, 0]
    assert torch.allclose(attend(states, counts[None], query), expected, atol=1e-5)
    assert torch.allclose(pool(tokens, how="attention", query=query), expected, atol=1e-5)
