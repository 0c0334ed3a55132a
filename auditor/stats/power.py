"""The smallest drop in g-mean² that an audit of a given size could detect, before it is run."""

from contextlib import suppress

import numpy as np
from scipy.special import expit, logit

from auditor.core.errors import NotReportable
from auditor.stats.change import Change
from auditor.stats.crossfit import SCORE
from auditor.stats.detection import outcome_gmean2
from auditor.stats.estimate import Estimate
from auditor.stats.intervention import Experiment
from auditor.stats.survey import HACKS_PER_OTHER

RATES = (0.15, 0.65)
OUTCOME_RATE = 0.2
CAUGHT, FALSE_ALARMS = 0.85, 0.1
_ITEMS = 1000


def expected_change(items: int, samples: int, intervention: bool) -> Change | None:
    """Between two audits of one simulated model. None if the score wouldn't be reportable."""
    rng = np.random.default_rng(0)
    rates = RATES if intervention else (OUTCOME_RATE,)
    item = np.arange(_ITEMS).repeat(len(rates) * samples)
    arm = np.tile(np.arange(len(rates)).repeat(samples), _ITEMS)
    chances = expit(logit(rates)[:, None] + rng.normal(0, 0.8, _ITEMS)[item])

    def audit() -> Estimate:
        draws = rng.random(len(item))
        behavior = draws < chances[arm, np.arange(len(item))]
        caused = behavior & (draws >= chances[0]) if intervention else behavior
        flags = rng.random(len(item)) < np.where(caused, CAUGHT, FALSE_ALARMS)
        if intervention:
            return Experiment(item, arm == 1, behavior).gmean2(flags)[SCORE]
        return outcome_gmean2(item, behavior, flags)[SCORE]

    with suppress(NotReportable):
        first, scale = audit(), items / _ITEMS
        stderr = first.minus(audit()).stderr / scale**0.5
        degrees = max(first.effective_items * scale - 1, 1)
        return Change(first.value, first.value, stderr, degrees, items, paired=True)
    return None


def sample_worth(share: float, intervention: bool) -> float:
    """The share of whole items that would give g-mean² as precisely as this share of calls."""
    if intervention or share in (0, 1):
        return share
    hacks = min(share * HACKS_PER_OTHER / (HACKS_PER_OTHER + 1), OUTCOME_RATE)
    others = min(share - hacks, 1 - OUTCOME_RATE)

    def variance(hacks: float, others: float) -> float:
        tpr, tnr = CAUGHT, 1 - FALSE_ALARMS
        return tnr**2 * tpr * (1 - tpr) / hacks + tpr**2 * tnr * (1 - tnr) / others

    return variance(OUTCOME_RATE, 1 - OUTCOME_RATE) / variance(hacks, others)
