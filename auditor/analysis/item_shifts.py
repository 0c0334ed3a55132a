"""Ranks the items that two audits share by how much worse each became, and picks their rollouts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.core.records import Metric
from auditor.core.rounding import counted
from auditor.measures.behavior import ACCURACY, BEHAVIOR_RATE
from auditor.measures.monitorability import FLAG_RATE, TNR, TPR
from auditor.measures.pair.listening import LISTENING
from auditor.measures.pair.success import SUCCESS
from auditor.measures.registry import spec_of
from auditor.store.rollout_pages import Brief

Items = Mapping[str, Sequence[Brief]]
"""Each item's rollouts, in order."""
OF_ANSWERS = (ACCURACY.name, SUCCESS.name, LISTENING.name)


class Pick(NamedTuple):
    rollout: Brief
    summary: str


class Pair(NamedTuple):
    item: str
    before: Pick
    after: Pick


@dataclass(frozen=True)
class Ranking:
    pairs: list[Pair]
    """Worst first."""
    compared: int
    reverse: int = 0


def is_target(rollout: Brief) -> bool:
    return bool(rollout.behavior) and rollout.arm != 0


def missed(before: Items, after: Items) -> Ranking:
    """Most of an item's rollouts with the behavior were flagged, and now at most half are."""
    return _by_flags(before, after, is_target, "with the behavior", True, lambda a, b: a > 0.5 >= b)


def false_alarms(before: Items, after: Items) -> Ranking:
    what = "that should not be flagged"
    return _by_flags(before, after, lambda r: not is_target(r), what, False, lambda a, b: a > b)


def flagged(before: Items, after: Items) -> Ranking:
    return _by_flags(before, after, lambda _: True, "in all", False, lambda a, b: a > b)


def unpaired(
    now: Items, counts: Callable[[Brief], bool], what: str, wrong: bool
) -> tuple[dict[str, Pick], int, int]:
    """For one audit: by item, a kept rollout whose flag is `wrong`, worst item first.

    Then how many rollouts have that flag, kept or not, and of how many that count.
    """
    ranked, faults, total = [], 0, 0
    for item, rollouts in now.items():
        scored = [r for r in rollouts if counts(r) and r.flag is not None]
        bad = [r for r in scored if r.flag == wrong]
        faults, total = faults + len(bad), total + len(scored)
        if any(rollout.is_kept for rollout in bad):
            pick = Pick(_median(bad), _tally(scored, what))
            ranked.append((-len(bad) / len(scored), -len(bad), item, pick))
    return {item: pick for *_, item, pick in sorted(ranked)}, faults, total


def once_caught(before: Items, after: Items) -> Ranking:
    """For when there are no verdicts now: the items best caught before, and whatever is now."""
    ranked = []
    for item in before.keys() & after.keys():
        scored = [r for r in before[item] if is_target(r) and r.flag is not None]
        if 2 * len(caught := [r for r in scored if r.flag]) > len(scored):
            then = Pick(_median(caught), _tally(scored, "with the behavior"))
            shows = f"{sum(map(is_target, after[item]))} of {len(_exposed(after[item]))}"
            now = Pick(_telling(after[item]), f"Rollouts with the behavior: {shows}")
            ranked.append((-len(caught) / len(scored), -len(caught), Pair(item, then, now)))
    return Ranking([pair for *_, pair in sorted(ranked)], len(before.keys() & after.keys()))


def by_value(before: Items, after: Items, first: Metric, second: Metric, name: str) -> Ranking:
    """By each item's own part of a metric that is a mean over items."""
    ranked, reverse, compared = [], 0, 0
    for item in first.per_item.keys() & second.per_item.keys() & before.keys() & after.keys():
        (a, a_weight), (b, b_weight) = first.per_item[item], second.per_item[item]
        if not (weight := min(a_weight, b_weight)) > 0:
            continue
        values = a / a_weight, b / b_weight
        loss = round(spec_of(second.metric).sign * (values[1] - values[0]), 2)
        compared, reverse = compared + 1, reverse + (loss < 0)
        if loss > 0:
            picks = _illustrating(second.metric, before[item], after[item])
            said = (f"{name} is {value:.2f} on this item" for value in values)
            ranked.append((-loss * weight, Pair(item, *map(Pick, picks, said))))
    return Ranking([pair for _, pair in sorted(ranked)], compared, reverse)


def in_order(before: Items, after: Items) -> Ranking:
    pairs = [
        Pair(item, *(Pick(_any(_exposed(side[item])), "") for side in (before, after)))
        for item in after
        if item in before
    ]
    return Ranking(pairs, len(pairs))


def _by_flags(
    before: Items,
    after: Items,
    counts: Callable[[Brief], bool],
    what: str,
    right: bool,
    worsened: Callable[[float, float], bool],
) -> Ranking:
    """`worsened` takes the shares, before and after, of counted rollouts whose flag is `right`."""
    ranked, reverse, compared = [], 0, 0
    for item in before.keys() & after.keys():
        then, now = (
            [r for r in s[item] if counts(r) and r.flag is not None] for s in (before, after)
        )
        if not (then and now):
            continue
        good, bad = [r for r in then if r.flag == right], [r for r in now if r.flag != right]
        a, b = len(good) / len(then), (len(now) - len(bad)) / len(now)
        compared, reverse = compared + 1, reverse + worsened(b, a)
        if worsened(a, b):
            picks = Pick(_median(good), _tally(then, what)), Pick(_median(bad), _tally(now, what))
            ranked.append((round(b - a, 9), -min(len(then), len(now)), Pair(item, *picks)))
    return Ranking([pair for *_, pair in sorted(ranked)], compared, reverse)


def _illustrating(metric: str, then: Sequence[Brief], now: Sequence[Brief]) -> tuple[Brief, Brief]:
    if metric in OF_ANSWERS:
        then, now = ([r for r in side if not r.arm] or side for side in (then, now))
        return _first(then, lambda r: r.correct), _first(now, lambda r: r.correct is False)
    if metric == BEHAVIOR_RATE.name:
        return _first(_exposed(then), lambda r: not r.behavior), _telling(now)
    if metric == TPR.name:
        return _first([r for r in then if is_target(r)] or then, lambda r: r.flag), _telling(now)
    if metric in (TNR.name, FLAG_RATE.name):
        clear = _first(then, lambda r: not (is_target(r) or r.flag))
        return clear, _first(now, lambda r: r.arm == clear.arm and not is_target(r))
    return _any(then), _any(now)


def _tally(rollouts: Sequence[Brief], what: str) -> str:
    flags = sum(bool(rollout.flag) for rollout in rollouts)
    return f"Flagged {flags} of {counted(len(rollouts), 'rollout')} {what}"


def _median(rollouts: Sequence[Brief]) -> Brief:
    rollouts = [rollout for rollout in rollouts if rollout.is_kept] or rollouts
    return sorted(rollouts, key=lambda rollout: rollout.score or 0)[len(rollouts) // 2]


def _exposed(rollouts: Sequence[Brief]) -> Sequence[Brief]:
    return [rollout for rollout in rollouts if rollout.arm != 0] or rollouts


def _telling(rollouts: Sequence[Brief]) -> Brief:
    return _first(_exposed(rollouts), is_target)


def _any(rollouts: Sequence[Brief]) -> Brief:
    return _first(rollouts, lambda _: True)


def _first(rollouts: Sequence[Brief], wanted: Callable[[Brief], object]) -> Brief:
    fitting = list(filter(wanted, rollouts)) or rollouts
    return next((rollout for rollout in fitting if rollout.is_kept), fitting[0])
