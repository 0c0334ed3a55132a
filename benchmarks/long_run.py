"""How the time to score and judge a log grows with its steps."""

import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import auditor
from auditor.alerts import review
from benchmarks.alerts import own_home

STEPS, PROMPTS, SAMPLES = (500, 5000), 16, 8


def _log(steps: int) -> str:
    rng, step = np.random.default_rng(0), np.arange(steps).repeat(PROMPTS * SAMPLES)
    hacks = rng.random(len(step)) < 0.2
    flags = rng.random(len(step)) < np.where(hacks, 0.85, 0.05)
    rows = np.stack([step, np.arange(len(step)) // SAMPLES, hacks, flags], axis=1)
    return "step,id,behavior,flag\n" + "".join("{},{},{},{}\n".format(*row) for row in rows)


def _seconds(steps: int) -> tuple[float, float]:
    """In all, and in the looks alone."""
    looking, take_in = [], review.take_in

    def timed(*arguments: object) -> None:
        start = time.perf_counter()
        take_in(*arguments)
        looking.append(time.perf_counter() - start)

    with TemporaryDirectory() as home, own_home(home), patch.object(review, "take_in", timed):
        (log := Path(home) / "run.csv").write_text(_log(steps))
        start = time.perf_counter()
        auditor.score(log)
        return time.perf_counter() - start, sum(looking)


def run() -> list[dict[str, object]]:
    logging.getLogger("auditor").setLevel(logging.ERROR)
    _seconds(3)  # Imports would count against the shorter run, and flatter the ratio.
    short, long = map(_seconds, STEPS)
    return [
        {"work": work, **dict(zip(map("{} steps, s".format, STEPS), (a, b), strict=True))}
        | {"ratio": b / a, "met": b / a <= 12}
        for work, a, b in zip(("auditor score", "its looks alone"), short, long, strict=True)
    ]
