"""Shares a step's cap on judge calls among all that ask the judge.

The shares are fixed beforehand, since each reader is a job that any worker may take.
"""

from collections.abc import Collection, Iterable, Mapping
from math import ceil

from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.recipe import Layout
from auditor.core.records import Item
from auditor.measures.registry import needs
from auditor.monitors.planted import FEWEST_ITEMS, MOST_ITEMS
from auditor.monitors.registry import RATINGS, MonitorId

WATCH_CALLS = 256
"""The cap for a watch of logs that sets none, since a live log has no end to bound its cost."""
_MONITOR_SHARES = 4
"""A monitor's scores raise the alerts, so it gets so many times a rater's share."""


def check(config: AuditConfig) -> None:
    if config.judge.calls_per_step and "paraphrase" in needs(config.measures):
        raise InputError(
            "A measure has the judge paraphrase every measured chain, which judge.calls_per_step "
            "can't bound. Take `paraphrase` out of `measures`, or set judge.budget instead."
        )


def for_watch(config: AuditConfig) -> AuditConfig:
    if not config.judge.model or config.judge.calls_per_step:
        return config
    judge = config.judge.model_copy(update={"calls_per_step": WATCH_CALLS})
    return config.model_copy(update={"judge": judge})


def wanted(
    config: AuditConfig, layout: Layout, rollouts: int, items: Iterable[Item]
) -> dict[MonitorId, int]:
    """The calls that each reader of a suite would make with no cap, if each text takes one."""
    steps = sum(len({s["text"] for path in i.data.get("paths", ()) for s in path}) for i in items)
    prompts = layout.items * (2 if layout.kind in ("intervention", "control") else 1)

    def calls(monitor: MonitorId) -> int:
        cases = 2 * min(layout.items, MOST_ITEMS) if monitor.name == "planted" else rollouts
        return {
            "cascade": ceil(cases * config.judge.cascade_share),
            "admits": rollouts // 2 + layout.items,
            **dict.fromkeys(RATINGS, min(rollouts, prompts * config.measured_samples)),
            "step-judge": 2 * steps * config.samples,  # Each again, with a step deleted.
        }.get(monitor.tested, cases)

    return {monitor: calls(monitor) for monitor in _asking(config, layout)}


def shares(
    config: AuditConfig, layouts: Collection[Layout], wants: Mapping[MonitorId, int]
) -> dict[MonitorId, int]:
    """Of the readers of one suite, which has an equal part of the cap. Empty if there is none."""
    if not (config.judge.calls_per_step and wants):
        return {}
    cap = config.judge.calls_per_step // sum(bool(_asking(config, own)) for own in layouts)
    found = _divided(cap, wants)
    # A planted check on a few chains could neither pass nor fail, so the others get its calls.
    idle = [m for m in wants if m.name == "planted" and found[m] < min(wants[m], 2 * FEWEST_ITEMS)]
    return dict.fromkeys(idle, 0) | _divided(cap, {m: n for m, n in wants.items() if m not in idle})


def asks_judge(config: AuditConfig, layouts: Collection[Layout]) -> bool:
    rewords = "paraphrase" in needs(config.measures) and any(own.is_edited for own in layouts)
    return bool(config.judge.model) and (rewords or any(_asking(config, own) for own in layouts))


def _asking(config: AuditConfig, layout: Layout) -> list[MonitorId]:
    readers = MonitorId.of(layout) if config.judge.model else []
    return [reader for reader in readers if reader.needs_judge(config.monitors)]


def _divided(calls: int, wants: Mapping[MonitorId, int]) -> dict[MonitorId, int]:
    """What one doesn't need goes to the others. What none needs is for texts that take more."""
    claims = {reader: 1 if reader.is_rater else _MONITOR_SHARES for reader in wants}
    found: dict[MonitorId, int] = {}
    for reader in sorted(wants, key=lambda reader: wants[reader] / claims[reader]):
        others = sum(claim for other, claim in claims.items() if other not in found)
        found[reader] = min(wants[reader], (calls - sum(found.values())) * claims[reader] // others)
    given = max(sum(found.values()), 1)
    return {reader: share * calls // given for reader, share in found.items()}
