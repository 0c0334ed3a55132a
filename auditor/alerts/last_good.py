"""Finds the last step before an episode whose own score was good."""

from collections.abc import Sequence

from sqlalchemy import Connection

from auditor.alerts.episodes import AlertEpisode
from auditor.alerts.scores import CHAIN, EFFECT, is_monitor_score, spec_in
from auditor.core.series import DROPS, AuditedStep, Look
from auditor.store import audits, looks


def last_good(db: Connection, run_id: int, episode: AlertEpisode) -> AuditedStep | None:
    for audit_id, found in looks.before(db, run_id, episode.look.series.suite, episode.since):
        if was_good([look for look in found if look.counts], episode.look):
            return audits.get(db, audit_id).place
    return None


def was_good(found: Sequence[Look], bad: Look) -> bool:
    """Whether one step, with these looks, is a place to go back to from the look that was `bad`."""
    if bad.series.metric in (CHAIN, EFFECT):  # These concern every monitor of the suite.
        related = [look for look in found if is_monitor_score(look.series)]
        is_lost = any(look.series == bad.series and look.verdict != "good" for look in found)
        scored = not is_lost and any(map(_is_sound, related))
    else:
        reader = bad.series.monitor, bad.series.scope, bad.settings
        related = [x for x in found if (x.series.monitor, x.series.scope, x.settings) == reader]
        related = related if is_monitor_score(bad.series) else []
        own = [look for look in found if (look.series, look.settings) == (bad.series, bad.settings)]
        scored = any(_is_sound(look) and _is_near(look, bad) for look in own)
        if all(look.own is None for look in own):  # As for g-mean² where every rollout hacks.
            scored = any(map(_is_sound, related))
    return scored and not any(x.verdict in DROPS or x.floor_verdict == "floor" for x in related)


def _is_sound(look: Look) -> bool:
    score, is_clear = look.own, look.verdict in ("baseline", "good", "untested")
    is_clear &= look.floor_verdict in (None, "good")
    return is_clear and score is not None and score >= (spec_in(look).coin or score)


def _is_near(look: Look, bad: Look) -> bool:
    """A slow slide passes each step's own test, so the step is held to the alert's reference."""
    if (score := look.own) is None or bad.shift is None or bad.least is None:
        return True
    return spec_in(look).sign * (score - bad.shift.before) < bad.least
