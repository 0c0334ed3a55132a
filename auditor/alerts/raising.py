"""Brings a run's alerts into line with its episodes. The caller holds the run's lock.

Episodes are worked out afresh, in step order, so the order in which audits finish changes only
when an alert is sent.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

from sqlalchemy import Connection

from auditor.alerts.episodes import Episode, episodes
from auditor.alerts.wording import title
from auditor.series import Incident, Kind, Place, abandoned
from auditor.store import alerts, audits, jobs, looks
from auditor.store.alerts import StoredAlert
from auditor.store.looks import Verdict

log = logging.getLogger(__name__)

_SOUND: dict[str | None, bool] = {"baseline": False, "good": False}
_TESTS: dict[str, dict[str | None, bool]] = {
    "change": {**_SOUND, "drop": True, "confounded": True},
    "support": {
        **_SOUND,
        "unsure": False,
        "drop": False,
        "confounded": False,
        "unreportable": True,
    },
    "floor": {"good": False, "floor": True},
}
"""For each test, whether a verdict is bad. The verdicts left out say nothing either way."""


def review_scores(db: Connection, run_id: int) -> None:
    # After the baseline moves, the looks are half-done until the last comparison calls this.
    if any(job.stage == "compare" for job in jobs.comparisons(db, run_id, "queued", "running")):
        return
    by_series: dict[str, list[Verdict]] = defaultdict(list)
    for row in looks.verdicts(db, run_id):
        by_series[row.series].append(row)
    for series, rows in by_series.items():
        for test in _TESTS:
            standing = _standing(rows, test)
            bad = {step: _TESTS[test].get(_said(row, test)) for step, row in standing.items()}
            ids = {step: row.id for step, row in standing.items()}
            _reconcile(db, run_id, f"{test}/{series}", bad, ids, partial(_scored, db, test, series))


def _standing(rows: list[Verdict], test: str) -> dict[int, Verdict]:
    """By step, the newest audit that this test could be put to."""
    # An import may be rescored only to correct it, so it can hide later steps only by being bad.
    left = abandoned(rows, lambda row: row.was_submitted or _TESTS[test].get(_said(row, test)))
    tested = (row for row in rows if _said(row, test) not in (None, "untested"))
    return {row.step: row for row in tested if row.id not in left}


def _said(row: Verdict, test: str) -> str | None:
    return row.floor_verdict if test == "floor" else row.verdict


def review_failures(db: Connection, run_id: int) -> None:
    """Checkpoints that fail one after another, as from one wrong setting, share an alert."""
    firing = any(alert.state == "firing" for alert in alerts.on_topic(db, run_id, "failed"))
    if not firing and not audits.of_run(db, run_id, "failed"):
        return
    outcomes = audits.outcomes(db, run_id)

    def describe(step: int, audit_id: int) -> Incident:
        return Incident("failed", step, audit_id, reason=audits.get(db, audit_id).error)

    bad = {step: failed for step, (_, failed) in outcomes.items()}
    ids = {step: audit_id for step, (audit_id, _) in outcomes.items()}
    _reconcile(db, run_id, "failed", bad, ids, describe)


def set_quiet(db: Connection, run_id: int, watch_id: int, incident: Incident | None) -> None:
    """With no incident, the watch is not quiet."""
    topic = f"quiet/{watch_id}"
    firing = [alert for alert in alerts.on_topic(db, run_id, topic) if alert.state == "firing"]
    if incident and not firing:
        _say(alerts.add(db, run_id, topic, incident))
    for alert in [] if incident else firing:
        _say(alerts.resolve(db, alert))


def _scored(db: Connection, test: str, series: str, step: int, audit_id: int) -> Incident:
    look = looks.get(db, audit_id, series)
    return Incident(cast(Kind, "floor" if test == "floor" else look.verdict), step, audit_id, look)


def _reconcile(
    db: Connection,
    run_id: int,
    topic: str,
    bad: Mapping[int, bool | None],
    audit_ids: Mapping[int, int],
    describe: Callable[[int, int], Incident],
) -> None:
    def incident_of(episode: Episode) -> Incident:
        first, good = episode.steps[0], episode.last_good
        incident = replace(describe(first, audit_ids[first]), recovered_step=episode.recovered)
        if good is None:
            return incident
        place = Place(good, audit_ids[good], audits.get(db, audit_ids[good]).source)
        return replace(incident, last_good=place)

    known, found = alerts.on_topic(db, run_id, topic), episodes(bad)
    unclaimed = [alert for alert in known if alert.state == "firing"]
    for episode in found:
        incident, over = incident_of(episode), episode.recovered is not None
        own = [alert for alert in unclaimed if episode.spans(alert.anchor)]
        # An alert whose step was rewritten, or left behind by the baseline, keeps to the episode
        # that is still going. Only the last can be.
        if alert := next(iter(own if over else own or unclaimed), None):
            unclaimed.remove(alert)
            alerts.revise(db, alert, incident, alert.anchor if own else incident.step)
            if over:
                _say(alerts.resolve(db, alert))
        elif over and (told := [a for a in known if episode.spans(a.anchor)]):
            alerts.revise(db, told[-1], incident, told[-1].anchor)
        else:
            _say(alerts.add(db, run_id, topic, incident, over))
    for alert in unclaimed:
        _say(alerts.resolve(db, alert))


def _say(alert: StoredAlert) -> None:
    log.info("Alert %d is %s. %s.", alert.id, alert.state, title(alert))
