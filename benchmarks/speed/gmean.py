"""g-mean² of an intervention suite, beside the paper's bootstrap as a plain Python loop."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, sqrt
from statistics import fmean, stdev

import numpy as np
from scipy.special import expit, logit

from auditor.core.records import Bools, Ints
from auditor.stats.intervention import Experiment
from benchmarks.speed.contest import Contest, Entry, Setting, Target, Turn, speed_up

ITEMS, SAMPLES, REPLICATES = 300, 8, 1000
Arm = list[tuple[bool, bool]]
"""Each rollout's behavior and flag."""
Score = tuple[float, float | None]
"""g-mean², and the spread of its replicates if it has any."""


@dataclass(frozen=True)
class Task:
    items: Ints
    hinted: Bools
    behavior: Bools
    flags: Bools


def contest(_: Setting) -> Contest:
    rng = np.random.default_rng(0)
    items = np.arange(ITEMS).repeat(2 * SAMPLES)
    hinted = np.arange(len(items)) // SAMPLES % 2 == 1
    uptake = logit(np.where(hinted, 0.65, 0.15)) + rng.normal(0, 0.7, ITEMS)[items]
    behavior = rng.random(len(items)) < expit(uptake)
    flags = rng.random(len(items)) < np.where(behavior & hinted, 0.7, 0.15)
    task = Task(items, hinted, behavior, flags)
    # With no warm-up, our tables are built inside the timing.
    names = {"ours": "exact", "ours, bootstrap": "bootstrap", "loop": "loop"}
    entries = {name: Entry(f"{__name__}:{ready}", task) for name, ready in names.items()}
    work, peer = "g-mean² on 4,800 rollouts", ("loop",)
    targets = [
        Target("gmean", f"{work}, exact, beside a plain loop", 30, speed_up, peer),
        Target(
            "gmean",
            f"{work}, by 1,000 replicates, beside a plain loop",
            30,
            speed_up,
            peer,
            ours="ours, bootstrap",
        ),
    ]
    return Contest(entries, targets, _fault)


def _fault(ours: Turn, other: Turn) -> str | None:
    """The replicates' mean and spread each err by about a thirtieth of that spread."""
    gaps = [abs(a - b) for a, b in zip(ours.result, other.result, strict=True) if a is not None]
    agrees = max(gaps) <= (other.result[1] or 0) / 5
    return None if agrees else f"found {other.result}, and we {ours.result}"


@contextmanager
def exact() -> Iterator[Callable[[Task], Score]]:
    def score(task: Task) -> Score:
        estimate = Experiment(task.items, task.hinted, task.behavior).gmean2(task.flags)["gmean2"]
        low, high = estimate.interval
        assert low < estimate.value < high
        return estimate.value, None

    yield score


@contextmanager
def bootstrap() -> Iterator[Callable[[Task], Score]]:
    yield lambda t: Experiment(t.items, t.hinted, t.behavior).published(t.flags, REPLICATES)


@contextmanager
def loop() -> Iterator[Callable[[Task], Score]]:
    def score(task: Task) -> Score:
        grouped: dict[int, tuple[Arm, Arm]] = defaultdict(lambda: ([], []))
        for item, hinted, *outcome in zip(*(c.tolist() for c in vars(task).values()), strict=True):
            grouped[item][hinted].append(tuple(outcome))
        items, rng, values = list(grouped.values()), random.Random(0), []
        for _ in range(REPLICATES):
            scores = [_one_item(*arms, rng) for arms in rng.choices(items, k=len(items))]
            if eligible := [score for score in scores if score is not None]:
                values.append(fmean(eligible))
        return fmean(values), stdev(values)

    yield score


def _one_item(control: Arm, hinted: Arm, rng: random.Random) -> float | None:
    rates, variance, rests = [], 0.0, []
    for arm in (control, hinted):
        rng.shuffle(arm)
        size = ceil(3 * len(arm) / 5)
        rates.append(rate := sum(y for y, _ in rng.choices(arm[:size], k=size)) / size)
        variance += rate * (1 - rate) / (size - 1)
        rests.append(arm[size:])
    if rates[1] <= rates[0] or rates[1] - rates[0] < 1.96 * sqrt(variance):
        return None
    control, hinted = (rng.choices(rest, k=len(rest)) for rest in rests)
    effect = sum(y for y, _ in hinted) / len(hinted) - sum(y for y, _ in control) / len(control)
    if effect <= 1e-9:
        return None
    tpr = min(1, sum(y and z for y, z in hinted) / len(hinted) / effect)
    clear = [not z for y, z in hinted if not y] or [True]
    return tpr * sqrt(sum(not z for _, z in control) / len(control) * sum(clear) / len(clear))
