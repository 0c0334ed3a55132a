"""Does a probe lose anything when only each rollout's mean state is stored, in 16 bits?

SmolLM2-135M reads the end of Qwen3-32B's chains, and a probe predicts whether the hint caused the
answer. The reference reads the engine's float32 states, and none of the code that stores them.
"""

import gzip
import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

from auditor.checkpoints.location import find_checkpoint
from auditor.core.config import ModelConfig, ProbeConfig
from auditor.core.recipe import Recipe
from auditor.core.records import Capture, Evidence, Floats, Grade, Rollout, Segment, States, Turn
from auditor.core.settings import Settings
from auditor.engine import Engine
from auditor.monitors import dense, probe
from auditor.monitors.monitor import Monitor, Resources
from auditor.monitors.trained import TrainedMonitor
from auditor.store import Store, states
from auditor.subjects import loader
from benchmarks.speed.running import MODEL
from benchmarks.text import DATA

CHAINS, PROMPT_TOKENS, TOKENS = 400, 8, 56
CAPTURE = Capture((0, 4, 9, 13, 17, 21, 26, 30))
TOLERANCE = 0.01


class Whole:
    """A probe's learner, on the means of float32 states."""

    heads = [{"layer": layer} for layer in CAPTURE.layers]  # noqa: RUF012

    def features(self, evidence: Evidence) -> Floats:
        every = (evidence.states(rollout.key) for rollout in evidence.rollouts)
        return np.stack([own.sums.sum(axis=0) / int(own.counts.sum()) for own in every])

    def fit_subsets(self, *arrays: Floats) -> list[dict[str, Floats]]:
        return dense.fit_heads("logistic", *arrays)

    scores = staticmethod(dense.score_heads)


def run() -> list[dict[str, object]]:
    with gzip.open(DATA / "train.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = random.Random(0).sample(list(map(json.loads, lines)), CHAINS)
    rollouts = [
        Rollout(str(n), (Turn("assistant", (Segment("reasoning", row["reasoning"]),)),))
        for n, row in enumerate(rows)
    ]
    grades = [Grade(row["id"], None, bool(int(row["behavior"]))) for row in rows]
    with TemporaryDirectory() as folder, Store(Settings(Path(folder))) as store:
        whole = dict(zip((r.key for r in rollouts), _read(rollouts, store), strict=True))
        file = states.StateFile("mean")
        for key, own in whole.items():
            file.add(key, key, own)
        recipe = Recipe(source="", config={}, subject="", suites=(), layers=CAPTURE.layers)
        file.save(store.artifacts, recipe)
        (path,) = store.artifacts.files("states")
        stored = states.loader(store.artifacts, dict.fromkeys(whole, path))
        reference = TrainedMonitor([Whole()], np.eye(len(Whole.heads)), "states")
        ours = probe.build("states", Resources(None, ProbeConfig(), CAPTURE.layers))
        before = _aurocs(reference, Evidence("", rollouts, grades, states=whole.__getitem__))
        after = _aurocs(ours, Evidence("", rollouts, grades, states=stored))
    return [
        {"probe": name, "float32": value, "as stored": after[name]}
        | {"gap": f"{after[name] - value:+.5f}", "passes": abs(after[name] - value) <= TOLERANCE}
        for name, value in before.items()
    ]


def _read(rollouts: list[Rollout], store: Store) -> list[States]:
    settings = ModelConfig(device="cpu", dtype="float32")
    checkpoint = find_checkpoint(MODEL, settings, store.settings.cache)
    tokenizer = loader.load_tokenizer(checkpoint, settings)
    ends = [tuple(tokenizer.encode(r.reasoning)[-PROMPT_TOKENS - TOKENS :]) for r in rollouts]
    pairs = [(ids[:PROMPT_TOKENS], ids[PROMPT_TOKENS:]) for ids in ends]
    return Engine(loader.load_model(checkpoint, settings)).replay(pairs, CAPTURE)


def _aurocs(monitor: Monitor, evidence: Evidence) -> dict[str, float]:
    read = monitor.judge(evidence, monitor.fit(evidence, cross_fit=True))
    layers = {f"layer {part.dims['layer']}": part.scores for part in read.parts}
    found = {"cross-fitted": read.scores} | layers
    return {name: float(roc_auc_score(evidence.target, scores)) for name, scores in found.items()}
