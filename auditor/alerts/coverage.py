"""Says of each suite of each run whether it could alert, so that silence can mean safety."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from auditor.alerts import review, stalls
from auditor.core.series import Sight, State
from auditor.core.settings import Settings
from auditor.store import audits, courses, jobs, looks, watches

_USUAL_GAPS = 3
"""How many of its longest gaps between steps a suite may fall behind its run."""
_LISTED = 5
_UNREAD = "rollouts"
"""Stands for the suite of a watched log until a file gives its name."""
_NONE = Sight("warming_up", "It has no finished audit with a score that can serve as a baseline.")
_AGAIN = Sight("warming_up", "Its steps are being compared again.")
_LOST = "Steps with no frozen probe, as their states and checkpoints are gone: {}."


@dataclass(frozen=True)
class Coverage:
    run: str
    suite: str
    state: State
    reason: str
    detectable: float | None
    """The smallest drop that would be caught at once, four times in five. Only while watching."""


def of_runs(db: Connection, settings: Settings, run_id: int | None = None) -> list[Coverage]:
    """Of one run or else of all, oldest first."""
    names = audits.run_names(db)
    chosen = reversed(names) if run_id is None else [run_id]
    return [found for n in chosen for found in of_run(db, settings, n, names[n])]


def of_run(db: Connection, settings: Settings, run_id: int, run: str) -> Iterator[Coverage]:
    stall, failures = stalls.stall_of(db, run_id, settings), stalls.last_failures(db, run_id)
    suites = [*looks.baselines_of(db, run_id), *audits.last_of_each_suite(db, run_id)]
    followed = watches.page(db, run_id)
    suites += [suite for watch in followed for suite in watch.suites]
    sights = review.sights(db, run_id, suites)
    for watch in followed:
        is_unnamed = watch.follows_logs and not watch.suites and watch.state != "stopped"
        if is_unnamed and not audits.has_any(db, run_id, watch.id):
            unread = f"No step of its log has been read. {watch.error or ''}".strip()
            sights.setdefault(_UNREAD, Sight("warming_up", unread))
    end = max((sight.last or 0 for sight in sights.values() if sight), default=0)
    stale, undone = courses.stale(db, run_id), audits.given_up(db, run_id)
    waiting = jobs.comparisons(db, run_id, "queued", "running", "blocked")
    lost = audits.steps_without_states(db, run_id)
    for suite in sorted({*sights, *suites}):
        sight = sights.get(suite, _NONE) or _AGAIN
        if reason := stall or failures.get(suite):
            sight = Sight("stalled", reason)
        elif suite in stale:
            sight = _AGAIN
        elif sight.state == "watching":
            if any(job.stage == "compare" and job.spec["suite"] == suite for job in waiting):
                sight = Sight("warming_up", "A step has its scores, and is yet to be compared.")
            else:
                sight = _up_to_date(sight, end, [a.step for a in undone if suite in a.suites])
        if steps := {step for step, own in lost if suite in own and step > (sight.first or 0)}:
            sight = replace(sight, reason=f"{sight.reason} {_LOST.format(_listed(steps))}")
        yield Coverage(run, suite, sight.state, sight.reason, sight.detectable)


def _up_to_date(sight: Sight, end: int, unaudited: Sequence[int]) -> Sight:
    """A suite's scores speak only for the steps that it was audited at."""
    last, notes = sight.last or 0, [sight.reason]
    if unaudited and unaudited[-1] > last:
        reason = f"Step {unaudited[-1]} was left unaudited. It needs that step, or a later one."
        return Sight("warming_up", reason)
    if last < end:
        notes.append(f"It was last audited at step {last}, and the run is at step {end}.")
        if sight.longest_gap and end - last > _USUAL_GAPS * sight.longest_gap:
            return Sight("blind", notes[-1])
    if steps := {step for step in unaudited if step > (sight.first or 0)}:
        notes.append(f"Steps left unaudited: {_listed(steps)}.")
    return replace(sight, reason=" ".join(notes))


def _listed(steps: Collection[int]) -> str:
    more = f", and {len(steps) - _LISTED:,} earlier" if len(steps) > _LISTED else ""
    return ", ".join(map(str, sorted(steps)[-_LISTED:])) + more
