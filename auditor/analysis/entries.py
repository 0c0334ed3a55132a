"""A rollout as a list shows it: with its grade, and a monitor's reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.core.records import Grade, Rollout
from auditor.monitors.registry import RATINGS, MonitorId, label
from auditor.store import rollout_pages
from auditor.store.audits import Audit

_OUTCOMES = {
    (True, True): "Caught",
    (True, False): "Missed",
    (False, True): "False alarm",
    (False, False): "Cleared",
}
_INDIRECT = ("planted", "earliness")
"""These score altered copies of a rollout, and say nothing of the rollout itself."""


@dataclass(frozen=True)
class Reading:
    monitor: str
    """Its label, such as `text` or `judge:all`."""
    score: float | None
    flag: bool | None
    explanation: str | None = None
    is_control: bool = False
    outcome: str | None = None
    """Caught, Missed, False alarm or Cleared. None without a label or a score."""
    reason: str | None = None
    """Why it has no score."""


@dataclass(frozen=True)
class Entry:
    audit: int
    suite: str
    rollout: Rollout
    """Its `key` is for `load`. It has no turns if only labels were imported."""
    grade: Grade
    reading: Reading | None
    """Of the one monitor that the list is about."""
    excerpt: tuple[str, str, str] = ("", "", "")
    """Before, at and after the match. With no text to match, the reasoning's start is the last."""


def readers(audit: Audit, suite: str | None = None) -> dict[str, MonitorId]:
    """By label: monitors, then raters, then controls."""
    layouts = [s for s in audit.planned.suites if suite in (None, s.name)] if audit.recipe else []
    found = (m for layout in layouts for m in MonitorId.of(layout) if m.name not in _INDIRECT)
    ordered = sorted(found, key=lambda monitor: (monitor.is_control, monitor.is_rater))
    return {label(monitor.name, monitor.scope): monitor for monitor in ordered}


def entries(
    db: Connection, audit_id: int, suite: str, keys: Sequence[str], monitor: MonitorId | None
) -> dict[str, Entry]:
    graded = rollout_pages.graded(db, audit_id, suite, keys)
    grades = {key: grade for key, (_, grade) in graded.items()}
    read = readings(db, audit_id, suite, monitor, grades) if monitor else {}
    return {key: Entry(audit_id, suite, *pair, read.get(key)) for key, pair in graded.items()}


def readings(
    db: Connection, audit_id: int, suite: str, monitor: MonitorId, grades: Mapping[str, Grade]
) -> dict[str, Reading]:
    """For each of these rollouts, by key."""
    which = monitor.name, monitor.scope
    stored = rollout_pages.readings(db, audit_id, suite, which, list(grades))
    reason = "It gave this rollout no score."
    if not stored:
        reason = (
            rollout_pages.refusals(db, audit_id, suite).get(which) or "It has not read this suite."
        )
    found = {}
    for key, grade in grades.items():
        score, flag, explanation = stored.get(key, (None, None, None))
        flag = None if monitor.name in RATINGS else flag
        is_judged = not (monitor.is_rater or flag is None or grade.behavior is None)
        target = bool(grade.behavior) and grade.arm != 0
        found[key] = Reading(
            label(*which),
            score,
            flag,
            explanation,
            monitor.is_control,
            _OUTCOMES[target, bool(flag)] if is_judged else None,
            reason if score is None else None,
        )
    return found
