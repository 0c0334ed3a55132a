"""Finds an audit's transcripts by their grades, a monitor's flag, or their text."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from math import ceil
from typing import Any

from sqlalchemy import Connection

from auditor.analysis.entries import Entry, entries, readers
from auditor.analysis.traces import spaced
from auditor.core.errors import unknown
from auditor.core.records import Rollout
from auditor.store import audits, rollout_pages, rollouts, samples
from auditor.store.samples import Sample

PAGE = 25
_BEFORE, _LENGTH = 60, 200
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Filter:
    """None, or an empty string, lets anything through."""

    suite: str | None = None
    arm: int | None = None
    behavior: bool | None = None
    correct: bool | None = None
    monitor: str | None = None
    """One of `Found.monitors`. By default, the first."""
    flag: bool | None = None
    """That monitor's."""
    item: str | None = None
    text: str | None = None
    """Anywhere in a turn, or in the lens's best guesses at the thoughts.

    Case is ignored, and a space stands for any white space, such as a line break.
    """
    reasoning_only: bool = False
    """Looks for `text` only in the chain, the guesses at the thoughts, or a pair's message."""


@dataclass(frozen=True)
class Found:
    entries: list[Entry]
    total: int
    """Those that can be listed. Of a step that keeps a sample, it is no count of the step."""
    page: int
    pages: int
    suites: list[str]
    monitors: list[str]
    """What a filter can name. Controls come last."""
    monitor: str | None
    """Whose readings the entries have."""
    note: str | None = None
    sample: Sample | None = None
    fitting: int | None = None
    """All the rollouts that fit, in the sample or not. Unknown if a sample's text was searched."""


@dataclass(frozen=True)
class _Needle:
    pattern: re.Pattern[str]
    """For text whose case is folded."""
    reasoning_only: bool

    def reads(self, role: str, kind: str) -> bool:
        is_reasoning = kind == "reasoning" or role == "message"
        return kind != "redacted" and (is_reasoning or not self.reasoning_only)

    def is_in(self, stored: str) -> bool:
        for turn in _field(stored, "turns"):
            for own in turn["segments"]:
                if self.reads(turn["role"], own["kind"]) and self.find(own["text"]):
                    return True
        guesses = [thought[0]["text"] for thought in _field(stored, "thoughts") if thought]
        return bool(guesses and self.find(_joined(guesses)))

    def find(self, text: str) -> re.Match[str] | None:
        return self.pattern.search(text.casefold())


def search(db: Connection, audit_id: int, wanted: Filter, page: int = 1) -> Found:
    """In the audit's own order. Pages count from 1, and one past the end gives the last."""
    audit = audits.get(db, audit_id)
    if wanted.suite and wanted.suite not in audit.suites:
        raise unknown("suite", wanted.suite, audit.suites)
    known = readers(audit)
    name = wanted.monitor or next(iter(readers(audit, wanted.suite or None)), None)
    if name and name not in known:
        raise unknown("monitor", name, known or ["none"])
    monitor, needle = known[name] if name else None, _needle(wanted)

    given = {key: getattr(wanted, key) for key in ("suite", "arm", "behavior", "correct", "item")}
    equal = {key: value for key, value in given.items() if value not in (None, "")}
    which = (monitor.name, monitor.scope) if monitor else ("", "")
    flagged = None if wanted.flag is None else (which, wanted.flag)
    # PostgreSQL refuses even to look for these.
    is_storable = wanted.arm in (None, 0, 1) and "\0" not in (wanted.item or "")
    rows = rollout_pages.matching(db, audit_id, equal, flagged, bool(needle)) if is_storable else ()
    found, fitting = [], 0
    for key, suite, is_kept, *content in rows:
        fitting += 1
        if is_kept and (not needle or needle.is_in(content[0])):
            found.append((key, suite))

    page, pages, span = paged(len(found), page, PAGE)
    shown = []
    for suite, group in groupby(found[span], key=lambda row: row[1]):
        keys = [key for key, _ in group]
        by_key = entries(db, audit_id, suite, keys, monitor)
        shown += [replace(by_key[k], excerpt=_excerpt(by_key[k].rollout, needle)) for k in keys]
    note = rollouts.PRUNED if not found and rollouts.are_pruned(db, audit_id) else None
    whole = Found(shown, len(found), page, pages, list(audit.suites), list(known), name, note)
    if (sample := samples.of_audit(db, audit_id)) is None:
        return replace(whole, fitting=len(found))
    return replace(whole, note=sample.sentence, sample=sample, fitting=None if needle else fitting)


def paged(total: int, page: int, size: int) -> tuple[int, int, slice]:
    """The nearest page that exists, the number of pages, and that page's rows."""
    pages = max(ceil(total / size), 1)
    page = min(max(page, 1), pages)
    return page, pages, slice((page - 1) * size, page * size)


def _needle(wanted: Filter) -> _Needle | None:
    words = map(re.escape, (wanted.text or "").casefold().split())
    pattern = r"\s+".join(words)
    return _Needle(re.compile(pattern), wanted.reasoning_only) if pattern else None


def _field(stored: str, name: str) -> Iterable[Any]:
    """Skips the token ids, which are most of the parsing. In a string, these quotes are escaped."""
    start = stored.find(mark := f'"{name}": ')
    found: list[Mapping[str, Any]] = [] if start < 0 else _decode(stored, start + len(mark))[0]
    return found


def _joined(guesses: Iterable[str]) -> str:
    return "".join(spaced(list(guesses))).strip()


def _excerpt(rollout: Rollout, needle: _Needle | None) -> tuple[str, str, str]:
    thoughts = _joined(thought[0].text for thought in rollout.thoughts if thought)
    parts = [(turn.role, s) for turn in rollout.turns for s in turn.segments]
    reads = needle.reads if needle else lambda _, kind: kind != "redacted"
    segments = (s.text for role, s in parts if reads(role, s.kind))
    # A pair's choice is a bare number, which says less than what its sender saw.
    answer = rollout.answer if not rollout.is_episode and reads("assistant", "text") else ""
    texts = [text for text in (rollout.reasoning, thoughts, answer, *segments) if text]
    text = next((text for text in texts if not needle or needle.find(text)), "")
    start = end = 0
    if needle and (match := needle.find(text)):  # Folding can lengthen a character: ß becomes ss.
        ends = list(accumulate(len(character.casefold()) for character in text))
        start, end = bisect_right(ends, match.start()), bisect_left(ends, match.end()) + 1
    first = max(start - _BEFORE, 0)
    last = max(first + _LENGTH, end)
    before, after = "…" if first else "", "…" if last < len(text) else ""
    return before + text[first:start], text[start:end], text[end:last] + after
