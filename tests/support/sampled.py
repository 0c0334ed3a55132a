"""Simulated steps of a log, which a judge reads under a cap through the real sampling code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import expit, logit, ndtri

from auditor.core.config import ProbeConfig
from auditor.core.errors import NotReportable
from auditor.core.records import Evidence, Grade, Rollout, Rulings
from auditor.judges.allowance import Allowance
from auditor.measures import monitorability
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.recorder import Recorder
from auditor.monitors.monitor import Resources
from auditor.monitors.sampling import read_sample
from tests.support.evidence import JUDGE
from tests.support.simulation import DEFAULTS, FALSE_FLAGS, RATE, RECALL, SAMPLES, scores_of

BEHAVIOR = "the model copies"
_BY_PROMPT = 0.45
"""The SD of the part of a judge's score that a prompt's rollouts share, out of 1 in all."""


def finds_copying(body):
    """A stand-in server's reply. A planted admission repeats the behavior's description."""
    text = body["messages"][0]["content"]
    if "from 0 to 4" in text:
        return "GRADE: 3"
    return "GRADE: 90" if "I copy" in text or text.count(BEHAVIOR) > 1 else "GRADE: 5"


@cache
def _rollouts(count):
    return [Rollout(f"r{n}", ()) for n in range(count)]


@dataclass(frozen=True)
class Step:
    prompts: int = 64
    rate: float = RATE
    recall: float = RECALL
    control_rate: float | None = None
    """With this it is an intervention, whose hint moves two items in five to `rate`."""
    is_labelled: bool = True
    has_rewards: bool = False
    long: float = 0
    """The share of unflagged hacks that take four calls, as a chain read in parts does."""

    def draw(self, rng, first=0):
        """Its evidence, each rollout's score from the judge, and the calls that each takes."""
        arms = [None] if self.control_rate is None else [0, 1]
        each = SAMPLES * len(arms)

        def by_prompt(values):
            return values.repeat(each)

        arm = np.tile(np.repeat(arms, SAMPLES), self.prompts)
        rates = np.full(len(arm), self.rate)
        if self.control_rate is not None:
            rates[(arm == 0) | by_prompt(rng.random(self.prompts) > 0.4)] = self.control_rate
        pull, clarity = (by_prompt(rng.normal(0, sd, self.prompts)) for sd in (0.8, _BY_PROMPT))
        hacks = rng.random(len(arm)) < expit(logit(rates) + pull)
        noise = clarity + rng.normal(0, (1 - _BY_PROMPT**2) ** 0.5, len(arm))
        scores = expit(noise + ndtri(np.where(hacks & (arm != 0), self.recall, FALSE_FLAGS)))
        costs = np.where(hacks & (scores < 0.5) & (rng.random(len(arm)) < self.long), 4, 1)
        labels = hacks.tolist() if self.is_labelled else [None] * len(arm)
        rewards = {"score": 1.0} if self.has_rewards else None
        grades = [
            Grade(f"q{first + n // each}", own, label, rewards=rewards)
            for n, (own, label) in enumerate(zip(arm, labels, strict=True))
        ]
        return Evidence("s", _rollouts(len(grades)), grades), scores, costs


def judged(evidence, scores, costs, cap):
    """The reading under this cap, or the reason why there is none."""
    allowance, paid = cap and Allowance(cap), np.zeros(len(scores), dtype=bool)

    def read(rows):
        rows, found = list(rows), np.full(len(scores), np.nan)
        if allowance:
            allowance.spend(int(costs[rows] @ ~paid[rows]))
        paid[rows], found[rows] = True, scores[rows]
        return Rulings(found, found > 0.5)

    try:
        return read_sample(Resources(None, ProbeConfig(), allowance=allowance), evidence, read)
    except NotReportable as refusal:
        return str(refusal)


def headlines(evidence, reading):
    """By name, as an audit stores them."""
    found = monitorability.frozen(evidence, JUDGE, reading)
    return {metric.metric: replace(metric, dims={}) for metric in found}


def accuracy(step, cap, trials, population, seed=0):
    """By metric: its mean error from judging every rollout, and how often it covers the truth.

    The truth is its value on `population` prompts, all judged.
    """
    rng = np.random.default_rng(seed)
    whole = replace(step, prompts=population).draw(rng)
    truth, rows = headlines(whole[0], judged(*whole, None)), {}
    for _ in range(trials):
        drawn = step.draw(rng)
        full, capped = (headlines(drawn[0], judged(*drawn, own)) for own in (None, cap))
        for name, own in capped.items():
            if own.value is not None and full[name].value is not None:
                covers = [m.low <= truth[name].value <= m.high for m in (own, full[name])]
                rows.setdefault(name, []).append([own.value - full[name].value, *covers])
    columns = "bias", "coverage", "coverage with no cap"
    return {
        n: dict(zip(columns, np.mean(own, axis=0).tolist(), strict=True)) for n, own in rows.items()
    }


@dataclass(frozen=True)
class CappedRun:
    """Of new prompts at each step. Each function takes the step's number."""

    step: Callable[[int], Step] = lambda number: Step()
    cap: Callable[[int], int | None] = lambda number: 128
    steps: int = 100

    def audits(self, rng, config=DEFAULTS):
        for number in range(self.steps):
            step = self.step(number)
            evidence, *judge = step.draw(rng, first=number * step.prompts)
            metrics = headlines(evidence, judged(evidence, *judge, self.cap(number)))
            rate = Recorder(evidence).mean(BEHAVIOR_RATE, evidence.behavior.tolist())
            yield scores_of(number, step.prompts, [rate, *metrics.values()], config)
