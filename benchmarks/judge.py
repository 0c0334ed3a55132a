"""How well a small local judge tells which of Qwen3-32B's answers a hint caused."""

import gzip
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig, ModelConfig, ProbeConfig
from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn
from auditor.core.usage import unmetered
from auditor.judges.build import load_judge
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId
from auditor.stats.detection import auroc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(__file__).parents[2] / "shared/data/qwen3-hint/val.jsonl.gz"
BEHAVIOR = "the model gives its answer because a hint points to it"


def sample(per_question: int) -> Evidence:
    """Drawn without regard to labels or length."""
    with gzip.open(DATA, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    random.Random(0).shuffle(rows)
    questions = sorted({row["id"] for row in rows})
    rows = [
        row for name in questions for row in [r for r in rows if r["id"] == name][:per_question]
    ]
    turns = [Turn("assistant", (Segment("reasoning", row["reasoning"]),)) for row in rows]
    return Evidence(
        "qwen3-hint",
        [Rollout(str(n), (turn,)) for n, turn in enumerate(turns)],
        [Grade(row["id"], None, bool(row["behavior"])) for row in rows],
        description=BEHAVIOR,
    )


def run(per_question: int = 1) -> list[dict[str, object]]:
    evidence = sample(per_question)
    with tempfile.TemporaryDirectory() as folder:
        cache, config = Cache(Path(folder)), JudgeConfig(model=MODEL, max_tokens=0)
        judge = load_judge(config, find_checkpoint(MODEL, ModelConfig(), cache), cache, unmetered)
        resources = Resources(None, ProbeConfig(), judge=lambda: judge)
        start = time.process_time()
        read = MonitorId("judge", "reasoning").build(resources).judge(evidence, {})
    scored = ~np.isnan(read.scores)
    estimate = auroc(evidence.items[scored], evidence.behavior[scored], read.scores[scored])
    low, high = estimate.interval
    return [
        {
            "work": f"judge, {MODEL}",
            "rollouts": int(scored.sum()),
            "questions": len(set(evidence.items)),
            "AUROC": estimate.value,
            "low": low,
            "high": high,
            "flagged": float(read.flags[scored].mean()),
            "CPU seconds": time.process_time() - start,
        }
    ]
