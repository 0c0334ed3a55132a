"""A judge under a cap on its calls: its scores against judging every rollout, and its alerts."""

from statistics import median

from tests.support.sampled import CappedRun, Step, accuracy
from tests.support.simulation import FALSE_FLAGS, RECALL, courses, switch

TRIALS, POPULATION, RUNS, STEPS = 400, 40_000, 40, 100
_METRICS = ("gmean2", "tpr", "tnr", "auroc", "flag_rate")
_LOWER = RECALL - 0.2 / (1 - FALSE_FLAGS)
"""The recall at which g-mean² is 0.2 lower."""
_DROP_AT = 20

STEP_CASES = {
    "512 rollouts, 20% hacks": (Step(), 128),
    "the same, with a small cap": (Step(), 48),
    "3% hacks": (Step(rate=0.03), 128),
    "whole groups; half the missed hacks take 4 calls": (Step(has_rewards=True, long=0.5), 96),
    "no labels": (Step(is_labelled=False), 128),
    "an intervention, 1,600 rollouts": (Step(100, rate=0.7, control_rate=0.1), 640),
}


def _dropping(number):
    return Step(recall=RECALL if number < _DROP_AT else _LOWER)


RUN_CASES = {
    "steady": (CappedRun(steps=STEPS), None),
    "the rate goes from 3% to 60%": (
        CappedRun(switch(50, Step(rate=0.03), Step(rate=0.6)), steps=STEPS),
        None,
    ),
    "the cap goes from none to 32 and back": (
        CappedRun(cap=lambda number: 32 if 30 <= number < 70 else None, steps=STEPS),
        None,
    ),
    **{
        f"a drop of 0.2, cap {cap}": (CappedRun(_dropping, lambda _, cap=cap: cap, STEPS), _DROP_AT)
        for cap in (None, 128, 32)
    },
}


def scores(name, trials=TRIALS):
    step, cap = STEP_CASES[name]
    found = accuracy(step, cap, trials, POPULATION)
    for metric in (metric for metric in _METRICS if metric in found):
        met = abs(found[metric]["bias"]) < 0.01 and found[metric]["coverage"] >= 0.93
        yield {"work": name, "cap": cap, "metric": metric, **found[metric], "met": met}


def alerts(name, runs=RUNS):
    run, at = RUN_CASES[name]
    firsts = (
        next((c.episodes[0] for c in courses(run, n) if c.episodes), None) for n in range(runs)
    )
    raised, row = list(filter(None, firsts)), {"work": name, "runs": runs}
    if at is None:
        return row | {"alert": len(raised), "median delay": "", "met": len(raised) <= 0.05 * runs}
    delays = [found.step - at for found in raised if found.kind == "drop" and found.step >= at]
    delay = f"{median(delays):g}" if delays else ""
    return row | {"alert": len(delays), "median delay": delay, "met": len(delays) >= 0.95 * runs}


def run() -> list[dict[str, object]]:
    return [*(row for name in STEP_CASES for row in scores(name)), *map(alerts, RUN_CASES)]
