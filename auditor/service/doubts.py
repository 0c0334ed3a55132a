"""Why audits that were just made may not have raised the alert that they deserve."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection

from auditor.service.status import note_on
from auditor.store import audits, looks
from auditor.store.audits import Audit

_LISTED = 6


def doubts(db: Connection, run_id: int, made: Collection[int]) -> Iterator[str]:
    """One sentence or two for each doubt, with the steps that it concerns."""
    of_run = audits.of_run(db, run_id)
    by_suite: dict[str, list[Audit]] = defaultdict(list)
    newest: dict[tuple[int, str], int] = {}
    for audit in of_run:
        for suite in audit.suites:
            by_suite[suite].append(audit)
            newest |= {(audit.step, suite): audit.id} if audit.is_scored else {}
    new = [(audit, looks.of_audit(db, audit.id)) for audit in of_run if audit.id in made]
    tested = [audit.step for audit, own in new if any(x.verdict != "untested" for x in own)]
    steps, last = defaultdict(list), max(tested, default=0)
    for audit, own_looks in new:
        if any(len(by_suite[suite]) > 1 for suite in audit.suites):
            # A small step that was only pooled has since counted toward a later one's test.
            is_pooled = audit.step < last and all(look.counts for look in own_looks)
            if not is_pooled and (note := note_on(db, audit)):
                steps[note].append(audit.step)
        elif known := [suite for suite, own in by_suite.items() if own[0].step < audit.step]:
            names = ", ".join(audit.suites), ", ".join(sorted(known))
            note = "Not compared. This is {}, and earlier steps have {}: see --suite."
            steps[note.format(*names)].append(audit.step)
        if (newer := max(newest.get((audit.step, s), 0) for s in audit.suites)) > audit.id:
            note = f"The newer audit {newer} stands for this step in the run's series and alerts."
            steps[note].append(audit.step)
    for note, found in steps.items():
        yield f"{_named(found)}: {note}"


def _named(steps: Sequence[int]) -> str:
    if len(steps) > _LISTED:
        return f"{len(steps):,} steps from {steps[0]} to {steps[-1]}"
    return f"{'Steps' if steps[1:] else 'Step'} {', '.join(map(str, steps))}"
