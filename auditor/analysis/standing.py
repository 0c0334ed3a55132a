"""Which of a run's audits speak for each checkpoint, and what keeps one from being judged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from auditor.core.errors import InputError, NotFound, unknown
from auditor.core.notes import Note
from auditor.core.series import abandoned
from auditor.store import audit_list, audits, watches
from auditor.store.audit_list import Filed
from auditor.store.audits import Audit

REPLACED = "Training rewrote or rolled back this step, so these are not the run's current weights."
_ROLLED_BACK = "Training went back to an earlier step and rewrote it, so this one is rolled back."


@dataclass(frozen=True)
class Standing:
    step: int
    source: str | None = None
    audits: Sequence[Audit] = ()
    """The scored audits of its current weights, oldest first."""
    suites: Sequence[str] = ()
    """Those scored at this step or an earlier one."""
    problems: Sequence[Note] = ()
    rolled_back: bool = False

    @property
    def checkpoint(self) -> str | None:
        """Where the audited model is. A step with only logs has none."""
        return next((a.source for a in reversed(self.audits) if not a.is_log), None)


class Steps:
    """Every step that the run is known to have had, whether or not it was audited.

    Only the audits of a step that is asked for are read whole, so a long run costs little more.
    """

    def __init__(self, db: Connection, run_id: int) -> None:
        self._db, self.run_id, self.filed = db, run_id, audit_list.of_run(db, run_id)
        found = [audit for audit in self.filed if audit.state != "duplicate"]
        self._left = _left_behind(found)
        self._kept = [audit for audit in found if audit.id not in self._left]
        audited = {audit.step for audit in found}
        unaudited = {gap.step: gap.reason for gap in watches.gaps_of(db, run_id)}
        for watch in watches.page(db, run_id):
            unaudited |= {w["step"]: w["reason"] for w in watch.waiting if w["step"] is not None}
            if watch.newest and watch.newest[0] not in audited:
                unaudited[watch.newest[0]] = "The watch saw it, and skipped it."
        self._unaudited = unaudited
        self.known = sorted(audited | unaudited.keys())
        self.last = max([*(audit.step for audit in self._kept[-1:]), *unaudited], default=None)
        """Of those that training hasn't gone back on."""

    def at(self, step: int) -> Standing:
        found = self._audits(step)
        if group := [audit for audit in found if audit.id not in self._left]:
            scored = [audit for audit in _current(group) if audit.is_scored]
            suites = [suite for suite, first in self._first_scored.items() if first <= step]
            return Standing(step, group[-1].source, scored, suites, [*_unfinished(group, scored)])
        if step in self._unaudited or not found:
            why = {"why": self._unaudited.get(step, "")}
            return Standing(step, problems=[Note("reason", "It has no audit. {why}", why)])
        undone = [Note("reason", _ROLLED_BACK)]
        return Standing(step, found[-1].source, problems=undone, rolled_back=True)

    def beside(self, audit: Audit) -> list[Audit]:
        """It, after those of its step that have the same weights and other suites."""
        current = self.at(audit.step).audits
        others = current if audit.id in {other.id for other in current} else ()
        return [*(other for other in others if set(other.suites) - set(audit.suites)), audit]

    def _audits(self, step: int) -> list[Audit]:
        return [a for a in audits.at_step(self._db, self.run_id, step) if a.state != "duplicate"]

    @cached_property
    def _first_scored(self) -> dict[str, int]:
        """By suite, the step."""
        found, settled = dict[str, int](), set[Sequence[str]]()
        for filed in self._kept:
            if filed.suites not in settled and filed.is_scored:
                group = [a for a in self._audits(filed.step) if a.id not in self._left]
                for suite in (s for a in _current(group) if a.is_scored for s in a.suites):
                    found.setdefault(suite, filed.step)
                if found.keys() >= set(filed.suites):
                    settled.add(filed.suites)
        return found


def choose(scored: Sequence[Audit], audit: int | None = None, step: int | None = None) -> Audit:
    """By its id, or else the newest at a step, which by default is the run's last."""
    left = abandoned([found for found in scored if found.is_scored], lambda found: found.request)
    known = {found.id: found for found in sorted(scored, key=lambda found: found.id not in left)}
    if audit is not None and audit not in known:
        raise NotFound(str(unknown(f"audit of {scored[0].run}", str(audit), map(str, known))))
    fitting = [found for found in known.values() if step in (None, found.step)]
    if not fitting:
        steps = ", ".join(map(str, sorted({found.step for found in scored})[-30:]))
        run = scored[0].run
        raise InputError(f'Run "{run}" has no scored audit at step {step}. It has steps {steps}.')
    return fitting[-1] if audit is None else known[audit]


def cautions(audit: Audit, standing: Standing, is_alone: bool = True) -> Iterator[str]:
    """`is_alone` unless the step's other audits are shown with it."""
    current = standing.audits
    if audit.id not in {found.id for found in current}:
        yield REPLACED
        return
    others = {s: found.id for found in current for s in found.suites if s not in audit.suites}
    if others and is_alone:
        listed = ", ".join(f"{suite} (audit {number})" for suite, number in others.items())
        yield f"This leaves out suites that other audits of the step have: {listed}."


def outgrows(audit: Audit, other: Audit, suite: str) -> bool:
    """Whether it is the larger audit of a suite, or a later one of the same size and settings."""
    mine, theirs = _size(audit, suite), _size(other, suite)
    if mine == theirs:
        return audit.id > other.id and same_settings(audit, other, suite)
    return all(a >= b for a, b in zip(mine, theirs, strict=True))


def same_settings(audit: Audit, other: Audit, suite: str) -> bool:
    """At one step, where the number of thoughts is a setting and not the checkpoint's."""
    mine, theirs = ((a.planned.layouts[suite].key, a.planned.latent) for a in (audit, other))
    return mine == theirs


def lets_finish(audit: Audit, other: Audit, suite: str) -> bool:
    """Whether it repeats the other, no smaller, and with no change but a higher token limit."""
    mine, theirs = audit.planned.config, other.planned.config
    changed = {key for key in mine.keys() | theirs.keys() if mine.get(key) != theirs.get(key)}
    return (
        changed - {"items", "samples", "preset"} == {"max_tokens"}
        and mine.get("max_tokens", 0) > theirs.get("max_tokens", math.inf)
        and all(a >= b for a, b in zip(_size(audit, suite), _size(other, suite), strict=True))
    )


def _size(audit: Audit, suite: str) -> tuple[int, int]:
    return audit.planned.layouts[suite].items, audit.planned.samples or 1


def _left_behind(found: Sequence[Filed]) -> set[int]:
    """Unlike a run's history, this heeds a rewrite whose own audit hasn't finished."""
    first = {audit.step: audit.fingerprint for audit in reversed(found) if audit.fingerprint}
    # Until it is planned, an audit has no fingerprint, and can't show that a step was rewritten.
    known = [a if a.fingerprint else a._replace(fingerprint=first.get(a.step)) for a in found]
    return abandoned(known, lambda audit: audit.was_submitted)


def _current(group: Sequence[Audit]) -> list[Audit]:
    """Without those of weights that were overwritten. An import's fingerprint is only a file's."""
    planned = [audit for audit in group if audit.recipe]
    imports = {audit.id for audit in planned if audit.is_log}
    weights = [audit.fingerprint for audit in planned if audit.id not in imports][-1:]
    return [audit for audit in planned if audit.id in imports or audit.fingerprint in weights]


def _unfinished(group: Sequence[Audit], scored: Sequence[Audit]) -> Iterator[Note]:
    finished = [audit for audit in scored if audit.state == "finished"]
    for audit in group:
        if audit.state in audits.OPEN:
            yield Note("reason", f"Audit {audit.id} is still {audit.state}.")
        elif audit.state != "finished":
            heirs = [a for a in finished if a.id > audit.id or _same_files(a, audit)]
            covered = {suite for heir in heirs for suite in heir.suites}
            if audit.state == "cancelled" and not heirs:
                yield Note("reason", f"Audit {audit.id} was cancelled.")
            elif audit.state == "failed" and not (heirs and covered >= set(audit.suites)):
                yield Note("reason", f"Audit {audit.id} failed. {{why}}", {"why": str(audit.error)})


def _same_files(audit: Audit, other: Audit) -> bool:
    if other.fingerprint:
        return audit.fingerprint == other.fingerprint
    return other.signature is not None and audit.signature == other.signature
