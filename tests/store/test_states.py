import numpy as np
import pytest

from auditor.core.config import ProbeConfig
from auditor.core.halves import Halves
from auditor.core.recipe import Recipe
from auditor.core.records import Evidence, Grade, Rollout, Segment, States, Turn
from auditor.monitors import pooled, probe
from auditor.monitors.monitor import Resources
from auditor.store import states
from auditor.store.states import StateFile
from probes import chunk_sums

RECIPE = Recipe(source="", config={}, subject="", suites=(), layers=(0, 1))


def made_up(lengths):
    import torch

    rng, found = np.random.default_rng(0), {}
    for number, length in enumerate(lengths):
        tokens = rng.normal(size=(length + 1, 2, 16)).astype(np.float32)
        tokens[..., 0] += 3e5  # Past float16, as Gemma's are.
        sums, counts = (own.numpy() for own in chunk_sums(torch.tensor(tokens[1:]), 8))
        found[str(number)] = States(sums, counts, tokens[-1], tokens[0])
    return found


def evidence(keys, load):
    said = (Turn("assistant", (Segment("reasoning", "Hm."),)),)
    grades = [Grade(key, None, int(key) % 2 == 0) for key in keys]
    return Evidence("", [Rollout(key, said) for key in keys], grades, states=load)


def stored(store, whole, kept):
    file = StateFile(kept)
    for key, own in whole.items():
        file.add(key, key, own)
    file.save(store.artifacts, RECIPE)
    (path,) = store.artifacts.files("states")
    return states.loader(store.artifacts, dict.fromkeys(whole, path))


@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e30])
def test_sixteen_bits_keep_small_values_beside_massive_ones(scale):
    vectors = np.array([[1e6, -3.14159, 0.0271828], [0.1, 0.2, -0.3]], np.float32) * scale
    assert Halves.of(vectors).floats() == pytest.approx(vectors, rel=2**-11, abs=0)


@pytest.mark.parametrize(
    ("kept", "poolings", "shares"),
    [
        ("mean", ["mean"], [1]),
        ("last", ["last"], [1]),
        ("quarters", ["mean"], [0.25, 0.5, 0.75, 1]),
        ("all", ["mean", "last", "attention"], [0.25, 0.5, 1]),
    ],
)
def test_each_form_gives_its_probes_what_whole_states_would(store, kept, poolings, shares):
    whole = made_up([*range(20), 33, 100, 129])
    sides = evidence(whole, whole.get), evidence(whole, stored(store, whole, kept))
    readings = [("states", pooling, share) for pooling in poolings for share in shares]
    for reading in [*readings, ("prompt-state", "mean", 1)]:
        before, after = (pooled.read(*reading, side) for side in sides)
        np.testing.assert_allclose(after.means(), before.means(), rtol=2e-3, atol=2e-3)
        np.testing.assert_array_equal(after.counts, before.counts)


def test_a_probe_is_the_same_however_few_layers_are_held_at_once(monkeypatch):
    whole = made_up([9] * 60)
    found = evidence(whole, whole.get)
    monitor = probe.build("states", Resources(None, ProbeConfig(), (0, 1)))
    together = monitor.judge(found, monitor.fit(found, cross_fit=True))
    monkeypatch.setattr(pooled, "_VALUES_AT_ONCE", 1)
    apart = monitor.judge(found, monitor.fit(found, cross_fit=True))
    for one, other in zip(together.parts, apart.parts, strict=True):
        assert other.scores == pytest.approx(one.scores, abs=0.02)
