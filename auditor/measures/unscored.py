"""Which rollouts did a monitor give no verdict on, and which of those count as not flagged?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import xlogy

from auditor.core.metrics import MetricSpec
from auditor.core.notes import Note
from auditor.core.records import Bools, Evidence, Metric, Rulings
from auditor.measures.measure import Measure, Readings
from auditor.measures.properties import LABELLED, is_monitor
from auditor.measures.recorder import Recorder, left_out
from auditor.monitors.sampling import sample_of
from auditor.stats.estimate import Items

_CHANCE_WITHOUT_SAMPLING, _CHANCE_IF_ALL_SAMPLED = 1.64, 3.2
"""The z beyond which the classes' blank shares differ. It runs between these with the lesser share.

Where few are blank, a false finding costs a rollout or two, and a small step needs the power.
Where most are blank, it would add a large part of a class to the few that were scored.
"""

UNSCORED_RATE = MetricSpec(
    "unscored_rate",
    "No verdict",
    "The share of rollouts on which a monitor gave no verdict.",
    "higher",
    of="monitor",
)


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    for monitor, reading in readings.items():
        if not is_monitor(monitor) or monitor.is_trained or isinstance(reading, str):
            continue
        record = Recorder(evidence, monitor, sample=sample_of(evidence, reading))
        unscored = np.where(reading.drawn, np.isnan(reading.scores), np.nan)
        yield record.mean(UNSCORED_RATE, unscored.tolist())
        for behavior in (0, 1):
            own = np.where(evidence.behavior == behavior, unscored, np.nan).tolist()
            yield record.mean(UNSCORED_RATE, own, {"behavior": behavior})


def unflagged(evidence: Evidence, reading: Rulings) -> Bools:
    """The rollouts without a verdict that count as not flagged. The others are left out.

    A blank in a log may be a refusal, or a rollout that wasn't sampled. Sampling can't know the
    label, so what one class has beyond the other's share is taken for refusals.
    """
    counted = reading.declined
    blank = np.isnan(reading.scores) & ~counted & reading.drawn
    if evidence.kind not in LABELLED or not blank.any():
        return counted
    # The arms may be sampled differently, and differ in their share of the behavior.
    for arm in (evidence.exposed, ~evidence.exposed):
        counted[arm] |= _excess(evidence.items[arm], evidence.behavior[arm], blank[arm])
    return counted


def notes(evidence: Evidence, unscored: Bools, counted: Bools, among: Bools) -> list[Note]:
    """What became of the rollouts without a verdict, and their share by class."""
    if not (unscored & among).any():
        return []
    found = left_out((unscored & ~counted)[among], "rollouts, which the monitor didn't score")
    if kept := (among & counted).sum():
        text = f"Detection scores count {kept:,} of {among.sum():,} rollouts as not flagged"
        found.append(Note("caveat", f"{text}, as the monitor gave no verdict on them."))
    classes = among & evidence.behavior, among & ~evidence.behavior
    if evidence.kind in LABELLED and all(rows.any() for rows in classes):
        having, lacking = (unscored[rows].mean() for rows in classes)
        text = f"It has no verdict on {having:.0%} of rollouts with the behavior"
        found.append(Note("caveat", f"{text}, and {lacking:.0%} of those without."))
    return found


def _excess(items: Items, labels: Bools, blank: Bools) -> Bools:
    found = np.zeros_like(blank)
    if labels.all() or not labels.any():
        return found
    lesser, greater = sorted((labels, ~labels), key=lambda rows: blank[rows].mean())
    sampled = blank[lesser].mean()
    needed = np.interp(sampled, (0, 1), (_CHANCE_WITHOUT_SAMPLING, _CHANCE_IF_ALL_SAMPLED))
    if _g_statistic(labels, blank) > needed**2 * _design_effect(items, labels, blank):
        rows = np.flatnonzero(greater & blank)
        # Which ones can't be known. Drawn at random, they spread over the items as the blanks do.
        count = round(len(rows) - sampled * greater.sum())
        found[np.random.default_rng(0).permutation(rows)[:count]] = True
    return found


def _g_statistic(labels: Bools, blank: Bools) -> float:
    """The likelihood-ratio test of independence, which is z² in a large sample."""
    table = np.bincount(2 * labels + blank, minlength=4).reshape(2, 2)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(2 * (xlogy(table, table) - xlogy(table, expected)).sum())


def _design_effect(items: Items, labels: Bools, blank: Bools) -> float:
    """By how much chance grows where whole items are sampled, and items differ in their labels."""
    _, index, sizes = np.unique(items, return_inverse=True, return_counts=True)
    if not (pairs := float(sizes @ (sizes - 1))) or blank.all() or not blank.any():
        return 1

    def within_items(values: Bools) -> float:
        centred = values - values.mean()
        products = (np.bincount(index, centred) ** 2).sum() - centred @ centred
        return float(np.clip(products / pairs / centred.var(), 0, 1))

    return 1 + pairs / len(index) * within_items(labels) * within_items(blank)


MEASURE = Measure(measure, [UNSCORED_RATE], kinds=LABELLED, always=True)
