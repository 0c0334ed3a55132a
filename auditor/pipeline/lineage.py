"""Keeps a run's reference when an upgrade reads its task file differently.

A suite's key hashes its items as they were read, so a better hint or a repaired row changes it,
just as an edit of the file does. The two are told apart by the questions that each audit stored.
"""

from sqlalchemy import Connection

from auditor.analysis.comparability import shaping
from auditor.backends.registry import backend_of
from auditor.store import audits, jobs
from auditor.store.audits import Audit
from auditor.suites import is_file
from auditor.suites.hints import uninstructed


def reference_key(db: Connection, audit_id: int, suite: str) -> str:
    """The suite's key, or the one that it had in this run before an upgrade changed it."""
    own = audits.get(db, audit_id)
    key = own.planned.layouts[suite].key
    if (settings := _settings(own, suite)) is None:
        return key
    line = [
        (audit, audit.planned.layouts[suite].key)
        for audit in sorted(audits.of_run(db, own.run_id), key=lambda audit: audit.id)
        if (audit.is_scored or audit.id == own.id) and suite in audit.suites
    ]
    if all(audit.versions == own.versions for audit, _ in line):
        return key
    line = [(audit, k) for audit, k in line if _settings(audit, suite) == settings]
    while first := [k for _, k in line].index(key):
        (before, earlier_key), (after, _) = line[first - 1 : first + 1]
        if before.planned.grader == after.planned.grader:
            break
        old, new = (_questions(db, audit.id, suite) for audit in (before, after))
        if len(old & new) * 2 <= min(len(old), len(new)):
            break
        key = earlier_key
    return key


def _settings(audit: Audit, suite: str) -> object:
    """What the user chose, apart from the task file's content. None if there is no task file."""
    recipe = audit.planned
    chosen = shaping(recipe, suite)
    source = chosen.pop("suite.source", None)
    is_task_file = source and is_file(source) and "written" in backend_of(recipe).channels
    return (chosen, recipe.layouts[suite].description, recipe.subject) if is_task_file else None


def _questions(db: Connection, audit_id: int, suite: str) -> set[tuple[str, ...]]:
    """The prompts, without the instruction and the hint that we added."""
    return {
        tuple(map(uninstructed, item["prompts"][: 1 if item["hint"] else None]))
        for job in jobs.of_audit(db, audit_id, "roll_out")
        if job.spec["suite"] == suite
        for item in job.spec["items"]
    }
