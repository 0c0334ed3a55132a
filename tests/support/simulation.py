"""Simulated training runs, scored by the real estimators and followed by the real alert code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from auditor.alerts.course import Course
from auditor.alerts.frozen_fit import TRIAL_STEPS, gives_way
from auditor.alerts.scores import Scores
from auditor.core.config import AlertsConfig
from auditor.core.errors import NotReportable
from auditor.core.records import FROZEN, Metric
from auditor.measures.recorder import filled
from auditor.stats import detection
from auditor.stats.estimate import mean
from auditor.stats.intervention import Experiment
from tests.support.simulated import Checkpoint, Suite

SAMPLES, FALSE_FLAGS, RECALL, RATE = 8, 0.05, 0.85, 0.2
DEFAULTS = AlertsConfig()
_WIDTH, _FOLDS, _SEPARATION = 16, 5, 4.0


def switch(at, before, after):
    return lambda step: before if step < at else after


def emerging(middle, pace):
    return lambda step: 0.3 * expit((step - middle) / pace)


@dataclass(frozen=True)
class Run:
    """Of an outcome suite, such as an RL run's own rollouts. Each function takes the step."""

    prompts: int = 64
    rate: Callable[[int], float] = lambda step: RATE
    recall: Callable[[int], float] = lambda step: RECALL
    """The share of hacks that show."""
    wobble: float = 0
    """The SD of the recall from step to step."""
    pool: int | None = None
    """Draw the prompts from so many, epoch by epoch. By default, each is new."""
    refitted: bool = False
    """A linear monitor is cross-fitted at each step, and also frozen. By default, a fixed one."""
    coded: Callable[[int], bool] = lambda step: False
    """Whether hacks show in other features than at first."""
    steps: int = 500

    def audits(self, rng, config=DEFAULTS):
        traits, order, frozen = rng.normal(0, 0.8, (2, self.pool or 0)), [], None
        record = []
        for step in range(self.steps):
            if self.pool:
                order = order if len(order) >= self.prompts else list(rng.permutation(self.pool))
                ids, order = np.array(order[: self.prompts]), order[self.prompts :]
                pull, clarity = traits[:, ids].repeat(SAMPLES, axis=1)
            else:
                ids = np.arange(self.prompts) + step * self.prompts
                pull, clarity = rng.normal(0, 0.8, self.prompts).repeat(SAMPLES), 0
            items = ids.repeat(SAMPLES)
            hacks = rng.random(len(items)) < expit(logit(self.rate(step)) + pull)
            recall = np.clip(self.recall(step) + rng.normal(0, self.wobble), 0, 1)
            shows = hacks & (rng.random(len(items)) < expit(logit(recall) + clarity))
            metrics = [filled(Metric("s", "behavior_rate"), partial(mean, items, hacks))]
            if self.refitted:
                features = rng.normal(size=(len(items), _WIDTH))
                features[:, int(self.coded(step))] += _SEPARATION * shows
                fit = _fit(features, hacks, items)
                own = _monitor("text", items, hacks, fit and _read(fit, features, items))
                held = frozen and _monitor("text", items, hacks, _read(frozen, features, items))
                if fit and (not held or gives_way(record, held[0], own[0], config.min_items)):
                    frozen, held, record = fit, own, []
                record += held[:1] if held and len(record) <= TRIAL_STEPS else []
                metrics += own + [replace(metric, dims=FROZEN) for metric in held or ()]
            else:
                flags = shows | (~hacks & (rng.random(len(items)) < FALSE_FLAGS))
                metrics += _monitor("flag", items, hacks, flags - 0.5)
            yield scores_of(step, self.prompts, metrics, config)


@dataclass(frozen=True)
class HintedRun:
    """Of an intervention suite, with the same items at every checkpoint."""

    checkpoint: Callable[[int], Checkpoint] = lambda step: Checkpoint()
    items: int = 200
    steps: int = 500

    def audits(self, rng, config=DEFAULTS):
        suite = Suite(rng, self.items)
        for step in range(self.steps):
            behavior = suite.behavior(self.checkpoint(step))
            flags = suite.flags(self.checkpoint(step), behavior)
            experiment, hinted = Experiment(suite.items, suite.hinted, behavior), suite.hinted
            metrics = [filled(Metric("s", "eligible_fraction"), experiment.eligible_fraction)]
            for dims, rows in (({}, hinted), ({"arm": 0}, ~hinted), ({"arm": 1}, hinted)):
                rate = partial(mean, suite.items[rows], behavior[rows])
                metrics.append(filled(Metric("s", "behavior_rate", dims=dims), rate))
            blank = Metric("s", "auroc", "flag", "unknown")
            ranked = suite.items[hinted], behavior[hinted], flags[hinted].astype(float)
            metrics.append(filled(blank, partial(detection.auroc, *ranked)))
            metrics += _gmean2(blank, partial(experiment.gmean2, flags), experiment.sums(flags))
            yield scores_of(step, self.items, metrics, config)


def scores_of(step, items, metrics, config=DEFAULTS):
    named = [replace(m, per_item={str(k): v for k, v in m.per_item.items()}) for m in metrics]
    return Scores("s", step + 1, step, items, config, Scores.keyed((m, "same") for m in named))


def courses(run, seed, config=DEFAULTS):
    """The run's course, as it stands after each step."""
    course = Course(baseline=(0, 1))
    for audit in run.audits(np.random.default_rng(seed), config):
        course.advance([audit])
        yield course


def episodes(run, seed):
    *_, course = courses(run, seed)
    return course.episodes


def _monitor(name, items, hacks, scores):
    """Scores above 0 are flags. With none, the monitor couldn't be fitted."""
    blank = Metric("s", "auroc", name, "reasoning")
    if scores is None:
        return [replace(blank, metric=metric) for metric in ("auroc", "gmean2", "tpr", "tnr")]
    estimates = partial(detection.outcome_gmean2, items, hacks, scores > 0)
    auroc = filled(blank, partial(detection.auroc, items, hacks, scores))
    sums = {} if auroc.value is not None else detection.outcome_sums(items, hacks, scores > 0)
    return [auroc, *_gmean2(blank, estimates, sums)]


def _gmean2(blank, estimates, sums):
    blanks = {name: replace(blank, metric=name) for name in ("gmean2", "tpr", "tnr")}
    try:
        return [
            filled(own, partial(found.get, n))
            for found in [estimates()]
            for n, own in blanks.items()
        ]
    except NotReportable:
        return [
            replace(own, per_item=sums[n].by_item if n in sums else {}) for n, own in blanks.items()
        ]


def _fit(features, hacks, items):
    """For each fold, the gap between the other folds' class means."""
    others = items % _FOLDS != np.arange(_FOLDS)[:, None]
    classes = np.array([others & hacks, others & ~hacks])
    if len(set(items[hacks])) < 3 or not classes.any(axis=2).all():
        return None
    means = classes @ features / classes.sum(axis=2, keepdims=True)
    return means[0] - means[1], means.mean(axis=0)


def _read(fit, features, items):
    gap, middle = (array[items % _FOLDS] for array in fit)
    return ((features - middle) * gap).sum(axis=1)
