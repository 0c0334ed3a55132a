"""Brings a run's alerts into line with its episodes. The caller holds the run's lock."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sqlalchemy import Connection

from auditor.alerts.course import Course
from auditor.alerts.episodes import AlertEpisode
from auditor.alerts.last_good import last_good
from auditor.alerts.paid_pair import paid_pair
from auditor.alerts.wording import title
from auditor.core.series import Incident, Series
from auditor.store import alerts, audits
from auditor.store.alerts import StoredAlert
from auditor.store.audits import Outcome

log = logging.getLogger(__name__)

_TESTS = {"drop": "change", "confounded": "change", "unreportable": "support"}
"""What an alert's topic begins with, where that is not its kind."""
_LISTED = 10


def review_scores(db: Connection, run_id: int, suite: str, course: Course) -> None:
    known = [a for a in alerts.page(db, run_id)[::-1] if _suite(a.content) == suite]
    found = [_incident(db, run_id, episode, course.upgraded) for episode in course.episodes]
    _reconcile(db, run_id, known, found)


def review_failures(db: Connection, run_id: int) -> None:
    """Checkpoints that fail one after another, as from one wrong setting, share an alert."""
    unclaimed = [a for a in alerts.on_topic(db, run_id, "failed") if a.state == "firing"]
    if not (unclaimed or audits.has_failed(db, run_id)):
        return
    for incident, steps in _failures(db, run_id):
        if alert := next((a for a in unclaimed if (a.anchor or 0) in steps), None):
            unclaimed.remove(alert)
            alerts.revise(db, alert, incident, incident.step)
        else:
            _say(alerts.add(db, run_id, "failed", incident))
    for alert in unclaimed:
        _say(alerts.resolve(db, alert))


def set_condition(db: Connection, run_id: int, topic: str, incident: Incident | None) -> None:
    """For what lasts, as being blind does. With no incident, it is over.

    It keeps one alert, with its first step and its newest reason.
    """
    firing = [alert for alert in alerts.on_topic(db, run_id, topic) if alert.state == "firing"]
    if incident and not firing:
        _say(alerts.add(db, run_id, topic, incident))
    for alert in firing:
        if incident:
            alerts.revise(db, alert, replace(incident, step=alert.content.step), alert.anchor)
        else:
            _say(alerts.resolve(db, alert))


def set_quiet(db: Connection, run_id: int, watch_id: int, incident: Incident | None) -> None:
    set_condition(db, run_id, f"quiet/{watch_id}", incident)


def set_stalled(db: Connection, run_id: int, reason: str | None) -> None:
    set_condition(
        db, run_id, "stalled", Incident("stalled", None, reason=reason) if reason else None
    )


def _incident(db: Connection, run_id: int, episode: AlertEpisode, upgraded: int | None) -> Incident:
    if episode.kind == "pressure":
        upgraded = None  # It has no reference for an upgrade to have moved.
        if not episode.is_placed:
            episode.pair = paid_pair(db, episode.audit, episode.look.series)
    elif not episode.is_placed:
        episode.last_good = last_good(db, run_id, episode)
    episode.is_placed = True
    return Incident(
        episode.kind,
        episode.step,
        episode.audit,
        episode.look,
        last_good=episode.last_good,
        recovered_step=None if episode.worsened else episode.ended,
        worsened_step=episode.ended if episode.worsened else None,
        since=episode.since,
        latest=episode.latest,
        also=tuple(episode.also),
        across_versions=upgraded is not None and episode.since <= upgraded <= episode.step,
        pair=episode.pair,
    )


def _failures(db: Connection, run_id: int) -> Iterator[tuple[Incident, range]]:
    """Each stretch of failures, with the steps from the audited one before it to the one after."""
    by_step = groupby(audits.outcomes(db, run_id), lambda outcome: outcome.step)
    standing = [outcome for _, own in by_step for outcome in _standing(list(own))]
    stretches = [list(own) for _, own in groupby(standing, lambda outcome: outcome.has_failed)]
    for n, stretch in enumerate(stretches):
        if not (first := stretch[0]).has_failed:
            continue
        good = audits.get(db, stretches[n - 1][-1].id).place if n else None
        end = stretches[n + 1][0].step if n + 1 < len(stretches) else sys.maxsize
        reason = f"{audits.get(db, first.id).error} {_way_out(stretch)}"
        since = good.step + 1 if good else 0
        incident = Incident("failed", first.step, first.id, None, reason, good, since=since)
        yield incident, range(since - 1, end)


def _standing(of_step: Sequence[Outcome]) -> Sequence[Outcome]:
    """The failures that no newer audit of their suites has made good, or else the newest audit."""
    covered, failures = set[str](), list[Outcome]()
    for outcome in reversed(of_step):
        if not outcome.has_failed:
            covered.update(outcome.suites)
        elif not covered.issuperset(outcome.suites):
            failures.append(outcome)
    return failures or of_step[-1:]


def _way_out(stretch: Sequence[Outcome]) -> str:
    ids = " ".join(str(outcome.id) for outcome in stretch[:_LISTED])
    extent = f"{len(stretch):,} audits failed, up to step {stretch[-1].step}. "
    is_queued = all(outcome.was_submitted for outcome in stretch)
    again = f"`auditor retry {ids}`" if is_queued else "Repeating the command"
    ways = f"{again} tries again, and `auditor cancel {ids}` dismisses the failure."
    return extent + ways if stretch[1:] else ways


def _reconcile(
    db: Connection, run_id: int, known: Sequence[StoredAlert], found: Sequence[Incident]
) -> None:
    unclaimed = [alert for alert in known if alert.state == "firing"]
    for incident in found:
        over = incident.end is not None
        alike = [alert for alert in unclaimed if _is_alike(alert.content, incident)]
        own = [alert for alert in alike if incident.spans(alert.anchor)]
        # An alert whose step was rewritten, or left behind by the baseline, keeps to the episode
        # that is still going.
        if alert := next(iter(own if over else own or alike), None):
            unclaimed.remove(alert)
            alerts.revise(db, alert, incident, alert.anchor if own else incident.step)
            if over:
                _say(alerts.resolve(db, alert))
            continue
        told = [a for a in known if incident.spans(a.anchor) and _is_alike(a.content, incident)]
        if over and told:
            alerts.revise(db, told[-1], incident, told[-1].anchor)
        else:
            about = f"/{incident.look.series.refitted.key}" if incident.look else ""
            _say(alerts.add(db, run_id, _test(incident) + about, incident, over))
    for alert in unclaimed:
        _say(alerts.resolve(db, alert))


def _is_alike(one: Incident, other: Incident) -> bool:
    """Another of an event's series may come to speak for it, as more steps are audited."""
    return _test(one) == _test(other) and not (one.look and _series(one).isdisjoint(_series(other)))


def _series(incident: Incident) -> set[Series]:
    lead = [incident.look.series] if incident.look else []
    return {series.refitted for series in (*lead, *incident.also)}


def _test(incident: Incident) -> str:
    return _TESTS.get(incident.kind, incident.kind)


def _suite(incident: Incident) -> str | None:
    return incident.look.series.suite if incident.look else None


def _say(alert: StoredAlert) -> None:
    log.info("Alert %d is %s. %s.", alert.id, alert.state, title(alert))
