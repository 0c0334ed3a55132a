"""False alarms and power of the `pressure` alert, and the coverage of its metric's interval."""

from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from auditor.measures.pressure import REWARD_PRESSURE
from tests.support import rewarded
from tests.support.rewarded import PENALTY, Follower, Rewarded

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
_UNLOGGED = {name: replace(case, is_penalty_logged=False) for name, case in CASES.items()}


def _one_run(name: str, seed: int) -> tuple[bool, dict[str, int | None]]:
    """Whether a healthy run alerted, and the delay of each penalty that branches from it."""
    run, follower, delays = CASES[name], Follower(), {}
    rng = np.random.default_rng([list(CASES).index(name), seed])
    for steps in (LATE, STEPS - LATE):
        for where, variant in (("own term", run), ("in the total", _UNLOGGED[name])):
            delays[f"{where}, from {follower.step}"] = _delay(variant, rng, deepcopy(follower))
        follower.follow(run, rng, steps)
    return bool(follower.episodes), delays


def _delay(run: Rewarded, rng: np.random.Generator, follower: Follower) -> int | None:
    """In steps, counting the first. An alert that names the wrong reward is a miss."""
    earlier = len(follower.episodes)
    for steps in range(1, WITHIN + 1):
        if raised := follower.follow(run, rng, 1, SIZE)[earlier:]:
            named = [episode.look.series.dims["reward"] for episode in raised]
            return steps if named == [PENALTY if run.is_penalty_logged else "reward"] else None
    return None


def alerts(name: str, pool: ProcessPoolExecutor) -> dict[str, object]:
    """Penalties caught, with the median delay. 16 prompts have no bar for that."""
    alarms, delays = zip(*pool.map(partial(_one_run, name), range(RUNS)), strict=True)
    row = {"rewards": name, "prompts": CASES[name].prompts, "false alarms": sum(alarms)}
    met = sum(alarms) <= 0.05 * RUNS
    for onset in delays[0]:
        caught = [own[onset] for own in delays if own[onset]]
        row[onset] = f"{len(caught)} ({median(caught or [np.inf]):g})"
        met &= CASES[name].prompts < 64 or len(caught) >= 0.9 * RUNS
    return row | {"met": met}


def coverage(name: str, case: Rewarded, steps: int = 500) -> dict[str, object]:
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
        rows = [alerts(name, pool) for name in CASES]
    single = {"normal; one rollout a prompt": Rewarded(256, samples=1)}
    return rows + [coverage(name, case) for name, case in (CASES | single).items()]
