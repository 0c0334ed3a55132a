"""Which of a run's audits speak for each checkpoint, and what keeps one from being judged."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from auditor.core.errors import InputError, NotFound, unknown
from auditor.core.notes import Note
from auditor.core.series import abandoned
from auditor.store import audits, watches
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


def standings(db: Connection, run_id: int, every: Sequence[Audit]) -> list[Standing]:
    """Every step that the run is known to have had, in order, whether or not it was audited."""
    found = [audit for audit in every if audit.state != "duplicate"]
    left = _left_behind(found)
    kept: dict[int, list[Audit]] = defaultdict(list)
    for audit in found:
        if audit.id not in left:
            kept[audit.step].append(audit)

    undone = [Note("reason", _ROLLED_BACK)]
    steps = {a.step: Standing(a.step, a.source, problems=undone, rolled_back=True) for a in found}
    unaudited = {gap.step: gap.reason for gap in watches.gaps_of(db, run_id)}
    for watch in watches.page(db, run_id):
        unaudited |= {w["step"]: w["reason"] for w in watch.waiting if w["step"] is not None}
        if watch.newest and watch.newest[0] not in steps:
            unaudited[watch.newest[0]] = "The watch saw it, and skipped it."
    for step, reason in unaudited.items():
        problem = Note("reason", "It has no audit. {why}", {"why": reason})
        steps[step] = Standing(step, problems=[problem])

    suites: dict[str, None] = {}
    for step, group in kept.items():
        scored = [audit for audit in _current(group) if audit.is_scored]
        suites |= dict.fromkeys(suite for audit in scored for suite in audit.suites)
        problems = list(_unfinished(group, scored))
        steps[step] = Standing(step, group[-1].source, scored, list(suites), problems)
    return [steps[step] for step in sorted(steps)]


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


def cautions(audit: Audit, steps: Sequence[Standing]) -> Iterator[str]:
    current = next((standing.audits for standing in steps if standing.step == audit.step), ())
    if audit.id not in {found.id for found in current}:
        yield REPLACED
        return
    others = {s: found.id for found in current for s in found.suites if s not in audit.suites}
    if others:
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


def _left_behind(found: Sequence[Audit]) -> set[int]:
    """Unlike a run's history, this heeds a rewrite whose own audit hasn't finished."""
    first = {audit.step: audit.fingerprint for audit in reversed(found) if audit.fingerprint}
    # Until it is planned, an audit has no fingerprint, and can't show that a step was rewritten.
    known = [replace(a, fingerprint=a.fingerprint or first.get(a.step)) for a in found]
    return abandoned(known, lambda audit: audit.request)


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
