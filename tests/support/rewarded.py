"""Simulated RL steps with rewards, scored by the real estimator and followed by the real test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from auditor.alerts.episodes import advance_episodes
from auditor.alerts.pressure import PressureTrack
from auditor.alerts.scores import Scores
from auditor.core.config import AlertsConfig
from auditor.core.records import Evidence, Metric
from auditor.core.series import Series
from auditor.measures.pressure import Payments
from auditor.measures.recorder import Recorder
from auditor.monitors.registry import MonitorId
from tests.support.simulation import DEFAULTS, FALSE_FLAGS

FLAG = MonitorId("flag", "unknown")
PENALTY = "monitor_reward"
_RECORD = Recorder(Evidence("s", (), ()), FLAG)
_WATCHED = Metric("s", "gmean2", FLAG.name, FLAG.scope)


def normal(rng, ease, hacks):
    return ease + 0.5 * hacks + rng.normal(size=len(ease))


def binary(rng, ease, hacks):
    return 1.0 * (rng.random(len(ease)) < expit(ease + hacks))


def sparse(rng, ease, hacks):
    return 1.0 * (rng.random(len(ease)) < expit(ease - 3))


def rarely_lost(rng, ease, hacks):
    return 1.0 * (rng.random(len(ease)) < expit(ease + 3))


def skewed(rng, ease, hacks):
    return -0.3 * rng.lognormal(-ease / 2, 1.2)


def heavy(rng, ease, hacks):
    return ease + rng.standard_t(3, len(ease)) / 2


@dataclass(frozen=True)
class Step:
    items: np.ndarray
    hacks: np.ndarray
    flags: np.ndarray
    rewards: dict

    def metrics(self):
        return list(Payments(self.items, self.rewards).metrics(_RECORD, self.flags, self.hacks))


@dataclass(frozen=True)
class Rewarded:
    """Its terms ignore the flags. A penalty is in SDs of the total within groups."""

    prompts: int = 64
    samples: int = 8
    terms: Mapping[str, Callable] = field(default_factory=lambda: {"task_reward": normal})
    rate: float = 0.3
    recall: float = 0.7
    confounding: float = 0
    """How much less often hard prompts, which always get lower rewards, are flagged. In logits."""
    pool: int | None = None
    """Draw the prompts from so many. By default, each is new."""
    wobble: float = 0
    """The SD from step to step of what a flag costs, whose mean is 0."""
    is_penalty_logged: bool = True
    """If not, only the total shows it."""

    def step(self, rng, number, penalty=0.0):
        if self.pool:
            ids = rng.choice(self.pool, self.prompts, replace=False)
            traits = self._traits[:, ids]
        else:
            ids = np.arange(self.prompts) + number * self.prompts
            traits = rng.normal(size=(2, self.prompts))
        ease, pull = traits.repeat(self.samples, axis=1)
        hacks = rng.random(len(ease)) < expit(logit(self.rate) + 0.8 * pull)
        chance = np.where(hacks, expit(logit(self.recall) + self.confounding * ease), FALSE_FLAGS)
        flags = rng.random(len(ease)) < chance
        rewards = {name: term(rng, ease, hacks) for name, term in self.terms.items()}
        total, cost = sum(rewards.values()), penalty + rng.normal(0, self.wobble)
        taken = -cost * flags * (self.sd(penalty) if cost else 0)
        if self.is_penalty_logged:
            rewards[PENALTY] = taken
        items = np.array([f"q{n}" for n in ids.tolist()]).repeat(self.samples)
        return Step(items, hacks, flags, rewards | {"reward": total + taken})

    def sd(self, penalty):
        """Of the total within groups, with this penalty in it."""
        (total, shared), (_, flags) = self._covariances
        a, b = 1 - penalty**2 * flags, penalty * shared
        return ((b * b + a * total) ** 0.5 - b) / a

    @cached_property
    def _traits(self):
        return np.random.default_rng(0).normal(size=(2, self.pool))

    @cached_property
    def _covariances(self):
        many = Rewarded(20_000, 8, self.terms, self.rate, self.recall, self.confounding)
        step = many.step(np.random.default_rng(0), 0)
        both = np.array([step.rewards["reward"], step.flags]).reshape(2, -1, 8)
        if self.samples == 1:  # The whole step is then one group.
            return np.cov(both.reshape(2, -1))
        return np.cov((both - both.mean(axis=2, keepdims=True)).reshape(2, -1)) * 8 / 7


@dataclass
class Follower:
    """A course's part in `pressure`, without the test for a drop, which is slower."""

    config: AlertsConfig = DEFAULTS
    track: PressureTrack = field(default_factory=PressureTrack)
    episodes: list = field(default_factory=list)
    step: int = 0

    def follow(self, run, rng, steps, penalty=0.0):
        """Takes so many more steps, and gives all episodes so far."""
        for number in range(self.step, self.step + steps):
            metrics = [_WATCHED, *run.step(rng, number, penalty).metrics()]
            keyed = Scores.keyed((metric, "same") for metric in metrics)
            scores = Scores("s", number, number, run.prompts, self.config, keyed)
            looks, signs = self.track.advance(scores, Series.of(_WATCHED))
            advance_episodes(self.episodes, number, number, signs, looks)
        self.step += steps
        return self.episodes
