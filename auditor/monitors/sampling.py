"""Which rollouts a judge reads when its calls are capped.

A design puts the rollouts in a random order, from their keys and labels alone, such that every
opening stretch of it is a fair sample. The judge reads as far as its calls go.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.keys import content_seed
from auditor.core.records import Evidence, Ints, Rulings
from auditor.judges.allowance import Allowance, Spent
from auditor.stats.survey import HACKS_PER_OTHER, Sample

if TYPE_CHECKING:
    from auditor.monitors.monitor import Resources

Units = list[list[int]]
"""Rows in the order in which they are read. Those of one unit are drawn together."""
Design = Callable[[Evidence], Units]

_MOVED = 1 / 3
"""An item whose behavior the hint raises by less is seldom eligible, so adds little to g-mean²."""
_MOVED_ODDS = 4
"""How much likelier such an item is to be drawn than another."""


def strata(evidence: Evidence) -> Ints:
    """1 for the behavior or, on an intervention suite, for an item that the hint moves."""
    if not evidence.is_intervention:
        return (evidence.behavior & (evidence.kind == "outcome")).astype(int)
    _, index = np.unique(evidence.items, return_inverse=True)
    hinted, control = (
        np.bincount(index, evidence.behavior & arm) / np.maximum(np.bincount(index, arm), 1)
        for arm in (evidence.exposed, ~evidence.exposed)
    )
    return np.asarray(hinted - control >= _MOVED - 1e-9, dtype=int)[index]


def stratified(evidence: Evidence) -> Units:
    """A monitor's design. It takes from both strata in turn, so a small one is read whole."""
    labels = strata(evidence)
    others, wanted = (np.flatnonzero(labels == stratum).tolist() for stratum in (0, 1))
    if evidence.is_intervention:  # Its g-mean² compares an item's arms, so items stay whole.
        first, second = by_item(evidence, wanted), by_item(evidence, others)
        pace = _MOVED_ODDS * len(first) / max(len(second), 1)
    else:
        first, second, pace = singly(evidence, wanted), singly(evidence, others), HACKS_PER_OTHER
        if any(grade.rewards for grade in evidence.grades):  # Pressure compares a group's hacks.
            first = _group_by_group(evidence, wanted)
    turns = [*(n / pace for n in range(len(first))), *range(len(second))]
    units = first + second
    return [units[n] for n in np.argsort(turns, kind="stable")]


def singly(evidence: Evidence, rows: Iterable[int]) -> Units:
    """By key, since a file's order may follow its labels."""
    ordered = sorted(rows, key=lambda row: evidence.rollouts[row].key)
    rng = np.random.default_rng(content_seed([evidence.rollouts[row].key for row in ordered]))
    return [[ordered[n]] for n in rng.permutation(len(ordered))]


def by_item(evidence: Evidence, rows: Iterable[int] | None = None) -> Units:
    groups: dict[str, list[int]] = {}
    for (row,) in singly(evidence, range(len(evidence.rollouts)) if rows is None else rows):
        groups.setdefault(evidence.grades[row].item, []).append(row)
    # Shuffled again, as a large group tends to be met first.
    leads = {group[0]: group for group in groups.values()}
    return [leads[lead] for (lead,) in singly(evidence, leads)]


def _group_by_group(evidence: Evidence, rows: Sequence[int]) -> Units:
    """From a random rollout on. To start with a whole group would favour the small groups."""
    units = [[row] for group in by_item(evidence, rows) for row in group]
    start = content_seed([evidence.rollouts[row].key for (row,) in units]) % max(len(units), 1)
    return units[start:] + units[:start]


def read_sample(
    resources: "Resources", evidence: Evidence, read: Callable[[Sequence[int]], Rulings]
) -> Rulings:
    """A monitor's reading of all the rollouts or, under a cap, of a sample of each stratum."""
    if resources.allowance is None:
        return read(range(len(evidence.rollouts)))
    found = read_within(resources.allowance, resources.design(evidence), read)
    labels = strata(evidence)
    if len(np.unique(labels[found.drawn])) < len(np.unique(labels)):
        raise resources.allowance.refusal
    return found


def read_within(
    allowance: Allowance | None, units: Units, read: Callable[[Sequence[int]], Rulings]
) -> Rulings:
    """Of as many of the units as the calls allow. `read` leaves other rows unscored."""
    count = len(units) if allowance is None else _affordable(allowance, units, read)
    if allowance and units and not count:
        raise allowance.refusal
    found = read(sorted(chain(*units[:count])))
    return replace(found, is_sampled=count < len(units))


def sample_of(evidence: Evidence, *readings: Rulings | str) -> Sample | None:
    """What these monitors all read, if any of them read only a sample."""
    drawn = [r.drawn for r in readings if isinstance(r, Rulings) and r.is_sampled]
    return Sample(strata(evidence), np.logical_and.reduce(drawn)) if drawn else None


def _affordable(allowance: Allowance, units: Units, read: Callable[[Sequence[int]], object]) -> int:
    """Found by reading them, since parts, thinking and a user's code all add calls."""
    done, size = 0, 1
    while batch := units[done : done + size]:
        try:
            read(list(chain(*batch)))
        except Spent:
            size = len(batch) // 2
            continue
        except NotReportable:  # That is for the whole sample to show, and not for a batch.
            pass
        done += len(batch)
        fitting = allowance.left * done / max(allowance.spent, 1)
        size = max(1, min(4 * done, int(0.75 * fitting)))
    return done
