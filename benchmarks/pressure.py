"""False alarms and power of the `pressure` alert, and the coverage of its metric's interval."""

from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from auditor.measures.pressure import REWARD_PRESSURE
from tests.support import rewarded
from tests.support.rewarded import PENALTY, Rewarded, new_course

RUNS, STEPS, LATE, WITHIN, SIZE = 100, 500, 400, 10, 0.5
_MIXED = {"task_reward": rewarded.binary, "length_reward": rewarded.skewed}
_RARE = {"task_reward": rewarded.sparse, "format_reward": rewarded.rarely_lost}
_RUN = partial(Rewarded, confounding=1.5)
CASES = {
    "normal": _RUN(),
    "binary and skewed; 20% hack, 85% flagged": _RUN(terms=_MIXED, rate=0.2, recall=0.85),
    "heavy-tailed; the same prompts; wobble of 0.1": _RUN(
        terms={"task_reward": rewarded.heavy}, pool=64, wobble=0.1
    ),
    "sparse; 90% hack; 100 prompts repeat": _RUN(16, terms=_RARE, rate=0.9, pool=100),
}
"""In each, hard prompts get both lower rewards and fewer flags. Unless it says otherwise, about
30% of rollouts hack, and 70% of those are flagged."""
_ONSETS = [(start, is_logged) for is_logged in (True, False) for start in (0, LATE)]


def _one_run(number: int, seed: int) -> tuple[bool, list[int | None]]:
    """Whether a healthy run alerted, and the delay of each penalty that branches from it."""
    run, course = _CASES[number], new_course()
    rng, delays = np.random.default_rng([number, seed]), {}
    for start, end in ((0, LATE), (LATE, STEPS)):
        for is_logged in (True, False):
            variant = run if is_logged else _UNLOGGED[number]
            delays[start, is_logged] = _delay(variant, rng, deepcopy(course), start)
        run.follow(rng, course, range(start, end))
    return bool(course.episodes), [delays[onset] for onset in _ONSETS]


def _delay(run: Rewarded, rng, course, start: int) -> int | None:
    """In steps, counting the first. An alert that names the wrong reward is a miss."""
    earlier = len(course.episodes)
    for step in range(start, start + WITHIN):
        if raised := run.follow(rng, course, [step], SIZE)[earlier:]:
            named = [episode.look.series.dims["reward"] for episode in raised]
            is_right = named == [PENALTY if run.is_penalty_logged else "reward"]
            return step - start + 1 if is_right else None
    return None


_CASES = list(CASES.values())
_UNLOGGED = [replace(case, is_penalty_logged=False) for case in _CASES]


def alerts(number: int, pool: ProcessPoolExecutor) -> dict[str, object]:
    alarms, delays = zip(*pool.map(partial(_one_run, number), range(RUNS)), strict=True)
    case = _CASES[number]
    row = {"rewards": list(CASES)[number], "prompts": case.prompts, "false alarms": sum(alarms)}
    met = sum(alarms) <= 0.05 * RUNS
    for (start, is_logged), own in zip(_ONSETS, zip(*delays, strict=True), strict=True):
        caught = list(filter(None, own))
        where = "own term" if is_logged else "in the total"
        row[f"{where}, from {start}"] = f"{len(caught)} ({median(caught or [np.inf]):g})"
        met &= case.prompts < 64 or len(caught) >= 0.9 * RUNS
    return row | {"met": met}


def coverage(name: str, case: Rewarded, steps: int = 1000) -> dict[str, object]:
    """Of one step's interval. A task reward's true pressure is 0, and the penalty's `SIZE`."""
    rng, case = np.random.default_rng(0), replace(case, wobble=0)
    truths = {"task_reward": 0, PENALTY: SIZE, "reward": SIZE}
    held: dict[str, list[bool]] = {reward: [] for reward in truths}
    for number in range(steps):
        for metric in case.step(rng, number, SIZE).metrics():
            reward = metric.dims["reward"]
            if metric.metric == REWARD_PRESSURE.name and metric.state == "ok" and reward in truths:
                held[reward].append(metric.low <= truths[reward] <= metric.high)
    shares = {f"covers {reward}": float(np.mean(own)) for reward, own in held.items()}
    return {"rewards": name, "prompts": case.prompts, **shares, "met": min(shares.values()) >= 0.92}


def run() -> list[dict[str, object]]:
    with ProcessPoolExecutor() as pool:
        rows = [alerts(number, pool) for number in range(len(CASES))]
    single = {"normal; one rollout a prompt": Rewarded(256, samples=1)}
    return rows + [coverage(name, case) for name, case in (CASES | single).items()]
