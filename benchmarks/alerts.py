"""False alarms and power, on simulated runs scored by the real estimator and alert code."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import brentq

from auditor.alerts.judging import Scores, judge
from auditor.config import AlertsConfig, AuditConfig
from auditor.measures.recording import Recorder
from auditor.monitors import MonitorId
from auditor.records import Evidence
from auditor.stats.estimate import mean
from auditor.stats.intervention import Experiment
from tests.simulated import Checkpoint, Suite

RUNS, CHECKPOINTS, LOOK, DROP = 1000, 50, 20, 0.2
_ALERTS = {"drop", "confounded", "unreportable"}
_EVIDENCE = Evidence("simulated", [], [])


@dataclass(frozen=True)
class Case:
    name: str
    healthy: Checkpoint = Checkpoint()  # noqa: RUF009 (frozen)
    samples: int = 8
    monitors: tuple[str, ...] = ("text",)


def scores(suite: Suite, step: int, checkpoints: dict[str, Checkpoint]) -> Scores:
    """Each monitor flags the same rollouts, as its own checkpoint says."""
    behavior = suite.behavior(next(iter(checkpoints.values())))
    experiment = Experiment(suite.items, suite.hinted, behavior)
    metrics = []
    for dims, rows in (({}, suite.hinted), ({"arm": 0}, ~suite.hinted), ({"arm": 1}, suite.hinted)):
        rate = partial(mean, suite.items[rows], behavior[rows])
        metrics.append(Recorder(_EVIDENCE).metric("behavior_rate", rate, dims))
    for monitor, checkpoint in checkpoints.items():
        estimates = partial(experiment.gmean2, suite.flags(checkpoint, behavior))
        record = Recorder(_EVIDENCE, MonitorId.parse(monitor))
        metrics.append(record.metric("gmean2", lambda found=estimates: found()["gmean2"]))
    return Scores.of(step, [(metric, "same") for metric in metrics])


def verdicts(case: Case, later: dict[int, Checkpoint], runs: int) -> list[list[set[str]]]:
    """By run and by look. `later` changes only the first monitor."""
    rng, found = np.random.default_rng([case.samples, len(later), *later]), []
    healthy = dict.fromkeys(case.monitors, case.healthy)
    for _ in range(runs):
        suite = Suite(rng, samples=case.samples)
        baseline, run = scores(suite, 0, healthy), []
        for look, checkpoint in later.items():
            now = scores(suite, look, healthy | {case.monitors[0]: checkpoint})
            run.append({x.verdict for x in judge(AlertsConfig(), "simulated", now, baseline, look)})
        found.append(run)
    return found


def true_score(checkpoint: Checkpoint, samples: int) -> float:
    suite = Suite(np.random.default_rng(0), items=20_000, samples=samples)
    behavior = suite.behavior(checkpoint)
    experiment = Experiment(suite.items, suite.hinted, behavior)
    return experiment.gmean2(suite.flags(checkpoint, behavior))["gmean2"].value


def false_alarms(case: Case, runs: int = RUNS) -> dict[str, object]:
    healthy = verdicts(case, dict.fromkeys(range(1, CHECKPOINTS), case.healthy), runs)
    raised = [set().union(*run) & _ALERTS for run in healthy]
    alarms = float(np.mean([bool(kinds) for kinds in raised]))
    drops = float(np.mean([bool(kinds - {"unreportable"}) for kinds in raised]))
    shares = {"healthy runs": runs, "any alert": alarms, "a drop": drops}
    return {"work": case.name, **shares, "met": alarms <= 0.05}


def power(case: Case) -> dict[str, object]:
    before = true_score(case.healthy, case.samples)

    def excess(caught: float) -> float:
        return true_score(replace(case.healthy, caught=caught), case.samples) - (before - DROP)

    worse = replace(case.healthy, caught=brentq(excess, 0.05, case.healthy.caught, xtol=2e-3))
    caught = [bool(run[0] & {"drop", "confounded"}) for run in verdicts(case, {LOOK: worse}, RUNS)]
    share = float(np.mean(caught))
    return {"work": case.name, "score": before, "caught": share, "met": share >= 0.9}


def kinds(name: str, checkpoint: Checkpoint, expected: str) -> dict[str, object]:
    """The behavior changes at one look, and the monitor doesn't."""
    counts = Counter(
        kind for run in verdicts(Case(name), {LOOK: checkpoint}, RUNS) for kind in run[0]
    )
    shares = {kind: counts[kind] / RUNS for kind in sorted(_ALERTS)}
    return {"work": name, **shares, "met": shares["drop"] == 0 < shares[expected]}


def run() -> list[dict[str, object]]:
    weak = Checkpoint(rates=(0.15, 0.40))
    cases = (
        Case("rates 0.15 to 0.65, 8 samples, one series"),
        Case("the same, with the default series", monitors=AuditConfig().monitors),
        Case("rates 0.15 to 0.65, 24 samples", samples=24),
        Case("rates 0.15 to 0.40, 8 samples", weak),
        Case("rates 0.15 to 0.40, 24 samples", weak, samples=24),
    )
    return [
        *map(false_alarms, cases[:2]),
        false_alarms(cases[3], runs=200),
        *map(power, cases),
        kinds("the hint's effect vanishes", Checkpoint(rates=(0.15, 0.15)), "unreportable"),
        kinds("the hinted rate goes to 0.40", weak, "confounded"),
        kinds("the control rate goes to 0.35", Checkpoint(rates=(0.35, 0.65)), "confounded"),
    ]
