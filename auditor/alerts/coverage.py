"""Says of each suite of each run whether it could alert, so that silence can mean safety."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from auditor.alerts import review
from auditor.alerts.stalls import stall_of
from auditor.series import Sight, State
from auditor.settings import Settings
from auditor.store import audits, courses, looks, watches
from auditor.store.audits import Audit

_RECENT = 20
"""The audits at a run's last steps that are searched for suites, and for one left undone."""
_FIRST = Sight("warming_up", "Its first audit has yet to finish.")
_AGAIN = Sight("warming_up", "Its steps are being compared again.")


@dataclass(frozen=True)
class Coverage:
    run: str
    suite: str
    state: State
    reason: str
    detectable: float | None
    """The smallest drop that would be caught at once, four times in five. Only while watching."""

    @property
    def account(self) -> str:
        """For people, after the state."""
        if self.detectable is None:
            return self.reason
        return (
            f"A drop of {self.detectable:.2f} would be caught at once, and a smaller one in time."
        )


def of_runs(db: Connection, settings: Settings, run_id: int | None = None) -> list[Coverage]:
    """Of one run or else of all, oldest first."""
    names = audits.run_names(db)
    chosen = reversed(names) if run_id is None else [run_id]
    return [found for n in chosen for found in of_run(db, settings, n, names[n])]


def of_run(db: Connection, settings: Settings, run_id: int, run: str) -> Iterator[Coverage]:
    recent, stall = audits.latest(db, run_id, _RECENT), stall_of(db, run_id, settings)
    suites = [*looks.baselines_of(db, run_id), *(s for audit in recent for s in audit.suites)]
    suites += [suite for watch in watches.page(db, run_id) for suite in watch.request["suites"]]
    sights = review.sights(db, run_id, suites)
    for suite in sorted({*sights, *suites}):
        sight = sights.get(suite, _FIRST) or _AGAIN
        newest = next((audit for audit in recent if suite in audit.suites), None)
        if reason := stall or _undone(newest):
            sight = Sight("stalled", reason)
        elif suite in courses.stale(db, run_id):
            sight = _AGAIN
        yield Coverage(run, suite, sight.state, sight.reason, sight.detectable)


def _undone(newest: Audit | None) -> str | None:
    if newest is None or newest.state not in ("failed", "cancelled"):
        return None
    ended = "failed" if newest.state == "failed" else "was cancelled"
    return f"Audit {newest.id} {ended}, so the last step, {newest.step}, has not been compared."
