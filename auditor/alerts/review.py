"""Takes a run's compared audits through its courses. The caller holds the run's lock.

An audit that follows all the others costs one look. Anything else, such as an earlier step or a
new baseline, has the suite gone through again from the start. So the order in which audits finish
changes only when an alert is sent.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter
from sqlalchemy import Connection

from auditor.alerts import incidents
from auditor.alerts.course import Course
from auditor.alerts.renamings import Renaming, last_renaming
from auditor.alerts.scores import CHAIN, Scores
from auditor.core.keys import content_key
from auditor.core.records import Floats
from auditor.core.series import Incident, Look, Sight
from auditor.store import audits, courses, jobs, looks, results
from auditor.store.audits import Audit

_VERSION = 1
"""Raised when a stored course would be misread. It is then worked out again from the metrics."""
_Keep = Callable[[int, str, Sequence[Look]], None]
"""Takes an audit's looks at a suite."""
_STORED = TypeAdapter(tuple[Course], config=ConfigDict(arbitrary_types_allowed=True))


def take_in(db: Connection, audit: Audit, suite: str) -> None:
    """For an audit that has all its metrics, the frozen ones too."""
    stored = courses.get(db, audit.run_id, suite, _VERSION)
    course, scores = stored and _load(stored), [load_scores(db, audit, suite)]
    if course and course.can_take(scores) and course.baseline == _baseline(db, audit.run_id, suite):
        _advance(course, scores, partial(looks.replace, db))
        _settle(db, audit.run_id, suite, course, is_whole=False)
    else:
        courses.mark_stale(db, audit.run_id, suite)


def catch_up(db: Connection, run_id: int) -> None:
    """Goes through the stale courses, unless comparisons that would undo that are still to come."""
    stale = courses.stale(db, run_id)
    if not stale or jobs.is_comparing(db, run_id):
        return
    for suite in stale:
        course = _from_the_start(db, run_id, suite, partial(looks.replace, db))
        _settle(db, run_id, suite, course, is_whole=True)


def sights(db: Connection, run_id: int, suites: Iterable[str]) -> dict[str, Sight | None]:
    """By suite, whether it could alert. This changes no look and no alert."""
    found = courses.sights(db, run_id)
    for suite in set(suites) - found.keys():
        # A database that has just been migrated has scores, and no course until its next audit.
        if _baseline(db, run_id, suite) and not jobs.is_comparing(db, run_id):
            found[suite] = sight = _from_the_start(db, run_id, suite, lambda *_: None).sight
            courses.add_sight(db, run_id, suite, sight)
    renaming = _renaming(db, run_id, found)
    if renaming is None:
        return found
    return found | dict.fromkeys([*renaming.old, *renaming.new], renaming.sight)


def _renaming(db: Connection, run_id: int, found: Mapping[str, Sight | None]) -> Renaming | None:
    """Choosing a baseline after it accepts it."""
    renaming = last_renaming(found)
    is_accepted = renaming and not looks.chosen_suites(db, run_id).isdisjoint(renaming.new)
    return None if is_accepted else renaming


def _from_the_start(db: Connection, run_id: int, suite: str, keep: _Keep) -> Course:
    undone = jobs.uncompared(db, run_id, suite)
    found = [a for a in audits.of_run(db, run_id) if a.is_scored and suite in a.suites]
    found = [audit for audit in found if not (audit.id in undone or audit.left_behind)]
    course = Course(_baseline(db, run_id, suite))
    while not _replay(db, course, found, suite, keep):
        course = Course(course.baseline, course.subjects)
    return course


def _replay(
    db: Connection, course: Course, found: Iterable[Audit], suite: str, keep: _Keep
) -> bool:
    """False if a step watches something new, whose earlier steps must be gone through too."""
    for _, group in groupby(found, key=lambda audit: audit.step):
        scores = [load_scores(db, audit, suite) for audit in group]
        if not course.can_take(scores):
            course.subjects += course.lacks(scores)
            return False
        _advance(course, scores, keep)
    return True


def _advance(course: Course, scores: Sequence[Scores], keep: _Keep) -> None:
    for audit_id, found in course.advance(scores).items():
        keep(audit_id, scores[0].suite, found)


def _settle(db: Connection, run_id: int, suite: str, course: Course, is_whole: bool) -> None:
    if course.episodes or is_whole:
        incidents.review_scores(db, run_id, suite, course)
    course.episodes = [episode for episode in course.episodes if episode.ended is None]
    courses.put(db, run_id, suite, _VERSION, _dump(course), course.sight)
    incidents.set_condition(db, run_id, f"blind/{content_key(suite)}", _blindness(suite, course))
    renaming = _renaming(db, run_id, courses.sights(db, run_id))
    if renaming is None:
        incidents.set_condition(db, run_id, "blind", None)
    elif suite in renaming.new:  # Or else a log of earlier steps is being scored, and may catch up.
        incident = Incident("blind", renaming.step, reason=renaming.sight.reason)
        incidents.set_condition(db, run_id, "blind", incident)


def _blindness(suite: str, course: Course) -> Incident | None:
    """Not for an audit that stands alone, a suite that the config doesn't watch, or a loss that
    another alert already tells of."""
    sight = course.sight
    if sight.state != "blind" or not course.subjects:
        return None
    if sight.first == sight.last and not course.is_stuck:
        return None
    if any(e.kind == "unreportable" or e.look.series.metric == CHAIN for e in course.episodes):
        return None
    return Incident("blind", sight.last, reason=sight.reason, suite=suite)


def _baseline(db: Connection, run_id: int, suite: str) -> tuple[int, int] | None:
    found = looks.baselines_of(db, run_id).get(suite)
    return (found.step, found.id) if found and found.is_scored else None


def load_scores(db: Connection, audit: Audit, suite: str) -> Scores:
    return Scores(
        suite,
        audit.id,
        audit.step,
        audit.planned.layouts[suite].items,
        audit.planned.alerts,
        Scores.keyed(results.watchable(db, audit.id, suite)),
        len(audit.suites),
        audit.fingerprint,
        audit.request is not None and not audit.is_followed,
        audit.versions,
        audit.declared,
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
