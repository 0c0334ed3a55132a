"""Judges a target by the turns that were taken."""

import operator
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from benchmarks.speed.contest import Contest, Target, Turn, median_seconds

_BOUNDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}


def row(contest: Contest, target: Target, taken: Mapping[str, list[Turn] | str]) -> dict[str, Any]:
    """The target is met only if every contender that it names ran, and did the same work."""
    found = {name: taken.get(name, "was left out") for name in (target.ours, *target.peers)}
    ran = {name: turns for name, turns in found.items() if not isinstance(turns, str)}
    problems = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    for name, turns in ran.items():
        if fault := next(filter(None, map(contest.fault, ran.get(target.ours, ()), turns)), None):
            problems[name] = fault

    sound = {name: turns for name, turns in ran.items() if name not in problems}
    peers = [name for name in target.peers if name in sound]
    beside = min(peers, key=lambda name: median_seconds(sound[name]), default=None)
    ratios = []
    if target.ours in sound and (beside or not target.peers):
        ratios = list(map(target.ratio, sound[target.ours], *([sound[beside]] if beside else [])))
    ratio = median(ratios) if ratios else None
    notes = {name: getattr(turns[0].result, "note", None) for name, turns in ran.items()}
    return {
        "work": target.work,
        "ratio": ratio,
        "target": target.target,
        "met": not problems and _BOUNDS[target.bound](ratio, target.target),
        "name": target.name,
        "bound": target.bound,
        "beside": beside,
        "ratios": ratios,
        "problems": [f"{name} {problem}" for name, problem in problems.items()],
        "notes": [f"{name} {note}" for name, note in notes.items() if note],
        "contenders": {name: _figures(turns) for name, turns in ran.items()},
    }


def _figures(turns: Sequence[Turn]) -> dict[str, float | None]:
    return {
        "seconds": median_seconds(turns),
        "megabytes": median(turn.megabytes for turn in turns),
        "share": turns[0].share and median(turn.share for turn in turns),
    }
