"""Finds an audit's transcripts, and loads one with all that was made of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.records import Grade, Rollout, Translation
from auditor.reports.traces import Trace
from auditor.store import Store

PAGE = 25


@dataclass(frozen=True)
class Filter:
    """None, or an empty string, lets anything through."""

    suite: str | None = None
    arm: int | None = None
    behavior: bool | None = None
    monitor: str | None = None
    """One of `Found.monitors`. By default, the first."""
    flag: bool | None = None
    """That monitor's."""
    item: str | None = None
    text: str | None = None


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
    """Its `key` is for `load`. It has no turns if the text was pruned, or never imported."""
    grade: Grade
    reading: Reading | None
    """Of the one monitor that the list is about."""
    excerpt: tuple[str, str, str] = ("", "", "")
    """Before, at and after the match. With no text to match, the reasoning's start is the last."""


@dataclass(frozen=True)
class Found:
    entries: list[Entry]
    total: int
    page: int
    pages: int
    suites: list[str]
    monitors: list[str]
    """What a filter can name. Controls come last."""
    monitor: str | None
    """Whose readings the entries have."""
    note: str | None = None


@dataclass(frozen=True)
class Branch:
    name: str
    """What was done, as in "Cut to 50% of the reasoning"."""
    text: str | None
    """What the edit put in: a rewritten chain, or a question."""
    rollout: Rollout
    """Only what follows the edit."""
    grade: Grade


@dataclass(frozen=True)
class Transcript:
    run: str
    step: int
    audit: int
    suite: str
    rollout: Rollout
    grade: Grade
    readings: list[Reading]
    """Controls come last."""
    branches: list[Branch]
    translations: Mapping[str, Translation]
    """By translator, for a latent rollout."""
    traces: list[Trace]
    """One for each probe."""
    notes: list[str]
    """What can't be shown, and why."""


def search(db: Connection, audit_id: int, wanted: Filter, page: int = 1) -> Found:
    """In the audit's own order. Pages count from 1, and one past the end gives the last."""
    raise NotImplementedError


def load(store: Store, audit_id: int, suite: str, key: str) -> Transcript:
    """It opens its own transaction, so call it outside any."""
    raise NotImplementedError
