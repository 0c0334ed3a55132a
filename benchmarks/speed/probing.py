"""Cross-validated probes on every layer, beside scikit-learn."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from auditor.core.records import Bools, Floats, Ints
from benchmarks.speed.contest import Contest, Entry, Setting, Target, Turn, speed_up

SHAPE, FOLDS, SAMPLES = (2000, 30, 576), 5, 8
PENALTIES = (10.0, 1.0, 0.1, 0.01)
_TOLERANCE = 0.005


@dataclass(frozen=True)
class Task:
    states: Floats
    """[rollouts, layers, width]"""
    labels: Bools
    folds: Ints


def contest(_: Setting) -> Contest:
    task, warm_up = synthetic(*SHAPE), synthetic(160, 4, 16)

    def gap(ours: Turn, peer: Turn) -> float:
        aurocs = [auroc(task.labels, turn.result) for turn in (ours, peer)]
        return float(np.abs(aurocs[0] - aurocs[1]).max())

    def fault(ours: Turn, peer: Turn) -> str | None:
        found = gap(ours, peer)
        return None if found <= _TOLERANCE else f"differs from ours by {found:.4f} in AUROC"

    entries = {
        "ours": Entry(f"{__name__}:ours", task, warm_up),
        "scikit-learn": Entry(f"{__name__}:scikit_learn", task, warm_up),
    }
    work, peer = "Probes on 30 layers", ("scikit-learn",)
    targets = [
        Target("probes", f"{work}, beside scikit-learn", 5, speed_up, peer),
        Target("probes", f"{work}: the largest gap in AUROC", _TOLERANCE, gap, peer, "at most"),
    ]
    return Contest(entries, targets, fault)


def synthetic(rollouts: int, layers: int, width: int) -> Task:
    """Like a residual stream: each layer adds to the last, variances fall as 1 / rank, a few
    features are huge, an item's rollouts are alike, and the signal builds up with depth."""
    rng = np.random.default_rng(0)
    items = np.arange(rollouts) // SAMPLES
    labels = rng.random(rollouts) < rng.beta(2, 3, items[-1] + 1)[items]
    basis = np.linalg.qr(rng.normal(size=(width, width)))[0]
    mixing = np.arange(1, width + 1)[:, None] ** -0.5 * basis
    direction = rng.normal(size=width) / width**0.5
    scale = rng.lognormal(0, 0.5, width) * np.where(np.arange(width) % 100, 1, 50)
    offset, stream = rng.normal(size=width), np.zeros((rollouts, width))
    states = np.empty((rollouts, layers, width), dtype=np.float32)
    for layer in range(layers):
        shared = rng.normal(size=(items[-1] + 1, width))[items]
        stream += shared + rng.normal(size=stream.shape) + np.outer(labels, direction)
        states[:, layer] = (stream @ mixing + offset) * scale
    return Task(states, labels, items % FOLDS)


def auroc(labels: Bools, scores: Floats) -> Floats:
    positives = labels.sum()
    return (rankdata(scores, axis=0)[labels].mean(axis=0) - (positives + 1) / 2) / (~labels).sum()


@contextmanager
def ours() -> Iterator[Callable[[Task], Floats]]:
    from auditor.monitors import dense

    assert dense.PENALTIES == PENALTIES

    def cross_validate(task: Task) -> Floats:
        scores = np.empty((*task.states.shape[:2], len(PENALTIES)))
        training = task.folds != np.arange(FOLDS)[:, None]
        fits = dense.fit_heads("logistic", task.states, task.labels, training)
        for held, fit in zip(~training, fits, strict=True):
            scores[held] = dense.score_heads(fit, task.states[held])
        return scores

    yield cross_validate


@contextmanager
def scikit_learn() -> Iterator[Callable[[Task], Floats]]:
    """One process for each thread, with a layer at a time in each."""
    from joblib import Parallel, delayed, parallel_config
    from joblib.externals.loky import get_reusable_executor

    def cross_validate(task: Task) -> Floats:
        layers = map(np.ascontiguousarray, task.states.swapaxes(0, 1))
        return np.stack(pool(delayed(_one_layer)(x, task.labels, task.folds) for x in layers), 1)

    threads = int(os.environ["OMP_NUM_THREADS"])
    with parallel_config("loky", inner_max_num_threads=1), Parallel(threads) as pool:
        yield cross_validate
    if threads > 1:  # Or this process would wait minutes for its idle workers.
        get_reusable_executor(reuse=True).shutdown()


def _one_layer(states: Floats, labels: Bools, folds: Ints) -> Floats:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    scores = np.empty((len(states), len(PENALTIES)))
    for held in (folds == fold for fold in range(FOLDS)):
        # By hand and in place, which is faster than StandardScaler.
        train, target = states[~held], labels[~held]
        train -= (centre := train.mean(axis=0))
        train /= (scale := np.sqrt(np.einsum("nd,nd->d", train, train) / len(train)))
        test = (states[held] - centre) / scale
        model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=1000)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for index, penalty in enumerate(PENALTIES):
                model.C = 1 / (penalty * len(train))
                scores[held, index] = model.fit(train, target).decision_function(test)
    return scores
