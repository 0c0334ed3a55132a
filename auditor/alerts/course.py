"""Follows one suite of one run, step by step. Nothing here is stored, or reads the database."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from auditor.alerts.episodes import Episode, Signs, advance_episodes
from auditor.alerts.falls import Track
from auditor.alerts.judging import Judge, Judgement
from auditor.alerts.scores import EFFECT, Scores, is_monitor_score, subject_of
from auditor.series import Look, Series
from auditor.stats.intervention import MIN_ELIGIBLE

_FIRST = "There is no earlier step to compare it with."
_OTHER = (
    "Its suite, sampling or monitor differs from the baseline's. Later steps with these settings "
    "are compared with it."
)


@dataclass
class Course:
    """All that a look needs of the steps before it."""

    baseline: tuple[int, int] | None = None
    """The step and audit at which the reference starts. By default, the first."""
    subjects: list[Series] = field(default_factory=list)
    """Those that are followed, whether or not each step's config watches them."""
    step: int | None = None
    tracks: dict[str, Track] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)
    versions: str | None = None
    upgraded: int | None = None
    """The step at which the `versions` that score the audits last changed."""
    rewrite: int = 0
    """The newest audit that rewrote a step. Older ones at later steps were rolled back."""

    def lacks(self, audits: Sequence[Scores]) -> list[Series]:
        """Subjects that these watch, and whose earlier steps this course passed over."""
        wanted = dict.fromkeys(subject for audit in audits for subject in audit.subjects)
        return [subject for subject in wanted if subject not in self.subjects]

    def can_take(self, audits: Sequence[Scores]) -> bool:
        return self.step is None or (self.step < audits[0].step and not self.lacks(audits))

    def advance(self, audits: Sequence[Scores]) -> dict[int, list[Look]]:
        """Takes the next step's audits, oldest first, and gives each one's looks."""
        self.subjects += self.lacks(audits)
        self.step, looks = audits[0].step, {}
        usable = [audit for audit in audits if self._is_in_time(audit)]
        live = [a for a in usable if a.audit >= self.rewrite or self._is_baseline(a)]
        # A glance at a few items doesn't replace a full audit of its step.
        ranked = sorted(live, key=lambda audit: audit.items >= audit.config.min_items)
        standing = {name: audit.audit for audit in ranked for name in self._tracks(audit)}
        earlier = deepcopy(self.tracks) if len(usable) > 1 or not live else self.tracks
        seen: set[str | None] = set()
        for audit in audits:
            is_bad = False
            if self._is_in_time(audit):
                own = {name for name, found in standing.items() if found == audit.audit}
                looks[audit.audit], is_bad = self._judge(audit, own, earlier)
            else:
                looks[audit.audit] = list(self._too_early(audit))
            # An import may be rescored only to correct it, so it hides later steps only if bad.
            if seen and audit.fingerprint not in seen and (audit.was_submitted or is_bad):
                self.rewrite = max(self.rewrite, audit.audit)
            seen.add(audit.fingerprint)
        return looks

    def _judge(
        self, audit: Scores, standing: set[str], earlier: dict[str, Track]
    ) -> tuple[list[Look], bool]:
        if self.versions not in (None, audit.versions):
            self.upgraded = audit.step
        self.versions = audit.versions
        looks, signs, is_muted = list[Look](), Signs(), False
        for name, subject in self._tracks(audit).items():
            counts = name in standing
            if counts:
                track = self.tracks.setdefault(name, Track())
            else:
                track = deepcopy(earlier.get(name, Track()))
            is_first = not track.past.windows
            is_muted |= subject.metric == EFFECT and _has_no_effect(audit, track)
            if is_muted and is_monitor_score(subject):
                found = _muted(audit, subject)
            else:
                found = Judge(track, audit, subject, audit.window(subject, track.past)).judge()
            for look in found.looks:
                look = self._opening(audit, name, look) if is_first else look
                looks.append(look if counts else replace(look, counts=False))
            signs |= found.signs if counts else {}
        counted = [look for look in looks if look.counts]
        advance_episodes(self.episodes, audit.step, audit.audit, signs, counted)
        return looks, any(signs.values())

    def _tracks(self, audit: Scores) -> dict[str, Series]:
        """By name. The hint's effect comes first, as the monitors' scores depend on it."""
        present = (subject for subject in self.subjects if subject in audit.metrics)
        ordered = sorted(present, key=lambda subject: subject.metric != EFFECT)
        return {f"{subject.key}/{audit.settings(subject)}": subject for subject in ordered}

    def _is_baseline(self, audit: Scores) -> bool:
        return self.baseline == (audit.step, audit.audit)

    def _is_in_time(self, audit: Scores) -> bool:
        return self.baseline is None or audit.step > self.baseline[0] or self._is_baseline(audit)

    def _opening(self, audit: Scores, name: str, look: Look) -> Look:
        if self._is_baseline(audit):
            return replace(look, verdict="baseline", reason=None)
        if look.value is None:
            return look
        subject = name.partition("/")[0]
        has_twin = any(other != name and other.startswith(subject) for other in self.tracks)
        return replace(look, reason=_OTHER if has_twin else _FIRST)

    def _too_early(self, audit: Scores) -> Iterator[Look]:
        assert self.baseline is not None
        reason = (
            f"It is not after the baseline, step {self.baseline[0]}. `auditor baseline` moves that."
        )
        for series in audit.rules:
            yield replace(audit.untested(series, reason), counts=False)


def _has_no_effect(audit: Scores, track: Track) -> bool:
    """Whether the hint has stopped causing the behavior, so that no monitor could catch it."""
    series = Series(audit.suite, EFFECT)
    signal, metric = audit.signal(series), audit.get(series)
    usual = signal.value(track.past.windows)
    if metric is None or metric.value is None or metric.value >= MIN_ELIGIBLE:
        return False
    return bool(track.fall(signal)) or (usual or 0) > max(2 * metric.value, MIN_ELIGIBLE)


def _muted(audit: Scores, subject: Series) -> Judgement:
    score = audit.get(subject)
    watched = [series for series in audit.rules if subject_of(series) == subject]
    return Judgement([audit.untested(s, score.reason if score else None) for s in watched], {})
