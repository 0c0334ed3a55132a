"""Takes a run's compared audits through its courses. The caller holds the run's lock.

An audit that follows all the others costs one look. Anything else, such as an earlier step or a
new baseline, has the suite gone through again from the start. So the order in which audits finish
changes only when an alert is sent.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter
from sqlalchemy import Connection

from auditor.alerts import raising
from auditor.alerts.course import Course
from auditor.alerts.scores import Scores
from auditor.config import AlertsConfig
from auditor.records import Floats
from auditor.store import audits, courses, jobs, looks, results
from auditor.store.audits import Audit

_VERSION = 1
"""Raised when a stored course would be misread. It is then worked out again from the metrics."""
_STORED = TypeAdapter(tuple[Course], config=ConfigDict(arbitrary_types_allowed=True))


def take_in(db: Connection, audit: Audit, suite: str) -> None:
    """For an audit that has all its metrics, the frozen ones too."""
    stored = courses.get(db, audit.run_id, suite, _VERSION)
    course, scores = stored and _load(stored), [_scores(db, audit, suite)]
    if course and course.can_take(scores) and course.baseline == _baseline(db, audit.run_id, suite):
        _advance(db, course, scores)
        _settle(db, audit.run_id, suite, course, is_whole=False)
    else:
        courses.mark_stale(db, audit.run_id, suite)


def catch_up(db: Connection, run_id: int) -> None:
    """Goes through the stale courses, unless comparisons that would undo that are still to come."""
    stale = courses.stale(db, run_id)
    if not stale or jobs.is_comparing(db, run_id):
        return
    for suite in stale:
        undone = jobs.uncompared(db, run_id, suite)
        found = [a for a in audits.of_run(db, run_id) if a.is_scored and suite in a.suites]
        found = [audit for audit in found if audit.id not in undone]
        course = Course(_baseline(db, run_id, suite))
        while not _replay(db, course, found, suite):
            course = Course(course.baseline, course.subjects)
        _settle(db, run_id, suite, course, is_whole=True)


def _replay(db: Connection, course: Course, found: Iterable[Audit], suite: str) -> bool:
    """False if a step watches something new, whose earlier steps must be gone through too."""
    for _, group in groupby(found, key=lambda audit: audit.step):
        scores = [_scores(db, audit, suite) for audit in group]
        if not course.can_take(scores):
            course.subjects += course.lacks(scores)
            return False
        _advance(db, course, scores)
    return True


def _advance(db: Connection, course: Course, scores: Sequence[Scores]) -> None:
    for audit_id, found in course.advance(scores).items():
        looks.replace(db, audit_id, scores[0].suite, found)


def _settle(db: Connection, run_id: int, suite: str, course: Course, is_whole: bool) -> None:
    if course.episodes or is_whole:
        raising.review_scores(db, run_id, suite, course)
    course.episodes = [episode for episode in course.episodes if episode.ended is None]
    courses.put(db, run_id, suite, _VERSION, _dump(course))


def _baseline(db: Connection, run_id: int, suite: str) -> tuple[int, int] | None:
    found = looks.baselines_of(db, run_id).get(suite)
    return (found.step, found.id) if found and found.is_scored else None


def _scores(db: Connection, audit: Audit, suite: str) -> Scores:
    return Scores(
        suite,
        audit.id,
        audit.step,
        audit.layout(suite)["items"],
        AlertsConfig.model_validate(audit.planned["config"]["alerts"]),
        Scores.keyed(results.watchable(db, audit.id, suite)),
        len(audit.suites),
        audit.fingerprint,
        audit.request is not None,
        audit.versions,
    )


def _dump(course: Course) -> str:
    def encoded(array: Floats) -> dict[str, Any]:
        return {"shape": array.shape, "doubles": b64encode(array.astype("<f8").tobytes()).decode()}

    return json.dumps(_STORED.dump_python((course,)), default=encoded)


def _load(stored: str) -> Course:
    def decoded(fields: dict[str, Any]) -> object:
        if "doubles" not in fields:
            return fields
        return np.frombuffer(b64decode(fields["doubles"]), "<f8").reshape(fields["shape"])

    (course,) = _STORED.validate_python(json.loads(stored, object_hook=decoded))
    return course
