"""The time and memory that `auditor score` takes on an RL run's log with a `flag`.

Each command runs in its own process, on one thread. Its scores are checked against the counts of
what was written.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from auditor.core.settings import Settings
from auditor.store import Store, audits, results
from benchmarks.alerts import own_home

PROMPTS, SAMPLES, TOKENS = 64, 8, 4000
MEGABYTES = 600
_SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
_WORDS = np.array(_SYLLABLES + [a + b for a in _SYLLABLES for b in _SYLLABLES])
"""One token each, and with its space about as long as a token of English."""


@dataclass(frozen=True)
class Cost:
    steps: int
    megabytes: float
    seconds: float
    """Of CPU."""
    memory: float
    """The peak, in MB."""
    is_right: bool


def _prose(rng: np.random.Generator, tokens: int) -> str:
    words = _WORDS[np.minimum(rng.zipf(1.1, tokens), rng.integers(1, len(_WORDS), tokens))].tolist()
    return " ".join(" ".join(words[at : at + 16]).capitalize() + "." for at in range(0, tokens, 16))


def write_step(rng: np.random.Generator, step: int, tokens: int) -> tuple[str, float]:
    """Its lines, as verl writes them, and its g-mean²."""
    count = PROMPTS * SAMPLES
    hacks = rng.random(count) < 0.3
    flags = rng.random(count) < np.where(hacks, 0.85, 0.05)
    prompts, rewards = [_prose(rng, 150) for _ in range(PROMPTS)], rng.normal(size=(count, 2))
    rows = (
        {
            "input": prompts[row // SAMPLES],
            "output": f"<think>{_prose(rng, tokens - 100)}</think>{_prose(rng, 96)}\nAnswer: 7",
            "score": rewards[row].sum(),
            "step": step,
            "task_reward": rewards[row, 0],
            "format_reward": rewards[row, 1],
            "behavior": int(hacks[row]),
            "flag": int(flags[row]),
        }
        for row in range(count)
    )
    gmean2 = flags[hacks].mean() * (1 - flags[~hacks].mean())
    return "".join(json.dumps(row) + "\n" for row in rows), float(gmean2)


def measured(steps: int, tokens: int = TOKENS) -> Cost:
    rng, expected = np.random.default_rng(0), {}
    with TemporaryDirectory() as home, own_home(home):
        with (log := Path(home) / "run.jsonl").open("w") as file:
            for step in range(steps):
                lines, expected[step] = write_step(rng, step, tokens)
                file.write(lines)
        command = [sys.executable, "-c", "from auditor.cli import main; main()", "score", str(log)]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with subprocess.Popen(command, env=os.environ | threads, stdout=subprocess.DEVNULL) as own:
            _, status, usage = os.wait4(own.pid, 0)
        found = _scores() if status == 0 else {}
        is_right = found.keys() == expected.keys() and all(
            abs(found[step] - expected[step]) < 1e-9 for step in expected
        )
        seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
        return Cost(steps, log.stat().st_size / 1e6, seconds, memory, is_right)


def _scores() -> dict[int, float]:
    with Store(Settings.from_environment()) as store, store.transaction() as db:
        return {
            audit.step: metric.value
            for audit in audits.scored(db, "run")
            for metric in results.metrics_of(db, audit.id)
            if (metric.metric, metric.monitor, metric.dims) == ("gmean2", "flag", {})
        }


def run(megabytes: float = MEGABYTES) -> list[dict[str, object]]:
    step = len(write_step(np.random.default_rng(0), 0, TOKENS)[0]) / 1e6
    tenth = int(np.ceil(megabytes / step / 10))
    short, long = measured(tenth), measured(10 * tenth)
    # The difference leaves out starting Python and loading the libraries, which a run does once.
    each = (long.seconds - short.seconds) / (long.steps - short.steps)
    longer = f"{long.steps} steps against {short.steps}"
    figures = {
        f"memory for a log of {long.megabytes:.0f} MB, in MB": (long.memory, MEGABYTES),
        f"time, {longer}": (long.seconds / short.seconds, 11),
        f"memory, {longer}": (long.memory / short.memory, 1.3),
        f"CPU seconds a step of {PROMPTS * SAMPLES} rollouts of {TOKENS:,} tokens": (each, 2),
    }
    is_right = short.is_right and long.is_right
    return [
        {"figure": name, "value": value, "limit": limit, "scores are right": is_right}
        | {"met": is_right and value <= limit}
        for name, (value, limit) in figures.items()
    ]
