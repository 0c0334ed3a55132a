"""Follows one suite of one run, step by step. Nothing here is stored, or reads the database."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from auditor.alerts.episodes import AlertEpisode, Signs, advance_episodes
from auditor.alerts.falls import Track
from auditor.alerts.judgement import Judge, Judgement
from auditor.alerts.pressure import Pressures, PressureTrack
from auditor.alerts.scores import EFFECT, Scores, is_monitor_score, subject_of
from auditor.alerts.sight import best, sight_of
from auditor.core.series import Look, Series, Sight
from auditor.stats.intervention import MIN_ELIGIBLE

_FIRST = "There is no earlier step to compare it with."
_OTHER = (
    "Its suite, sampling or monitor differs from the baseline's. Later steps with these settings "
    "are compared with it."
)
_APART = (
    "Since step {0}, its audits have another suite, sampling or monitor than the baseline, so a "
    "drop at that change would go unseen. To start afresh there, run "
    "`auditor baseline` with step {0}."
)
_STUCK = "All its audits are at step {}, so none is compared with another. Give each its `--step`."
_AT_ONE_STEP = 3
"""So many different audits at a run's only step are no longer corrections of one."""
_NO_EFFECT = Sight("blind", "The hint has lost its effect, so there is no behavior to catch.")


@dataclass
class Course:
    """All that a look needs of the steps before it."""

    baseline: tuple[int, int] | None = None
    """The step and audit at which the reference starts. By default, the first."""
    subjects: list[Series] = field(default_factory=list)
    """Those that are followed, whether or not each step's config watches them."""
    step: int | None = None
    tracks: dict[str, Track] = field(default_factory=dict)
    pressures: dict[str, PressureTrack] = field(default_factory=dict)
    """By the name of the monitor's track."""
    episodes: list[AlertEpisode] = field(default_factory=list)
    versions: str | None = None
    upgraded: int | None = None
    """The step at which the `versions` that score the audits last changed."""
    rewrite: int = 0
    """The newest audit that rewrote a step. Older ones at later steps were rolled back."""
    first: int | None = None
    """The step at which the reference starts."""
    is_stuck: bool = False
    """Whether audit after audit is filed at one step."""
    sight: Sight = field(default_factory=lambda: Sight("warming_up", "It has no audit to go by."))

    def lacks(self, audits: Sequence[Scores]) -> list[Series]:
        """Subjects that these watch, and whose earlier steps this course passed over."""
        wanted = dict.fromkeys(subject for audit in audits for subject in audit.subjects)
        return [subject for subject in wanted if subject not in self.subjects]

    def can_take(self, audits: Sequence[Scores]) -> bool:
        return self.step is None or (self.step < audits[0].step and not self.lacks(audits))

    def advance(self, audits: Sequence[Scores]) -> dict[int, list[Look]]:
        """Takes the next step's audits, oldest first, and gives each one's looks."""
        self.subjects += self.lacks(audits)
        self.step, looks, sights = audits[0].step, {}, list[tuple[Series, Sight]]()
        standing = self._standing(audits)
        self.first = self.step if self.first is None and standing else self.first
        earlier = deepcopy(self.tracks) if len(audits) > 1 else self.tracks
        seen: set[str | None] = set()
        for audit in audits:
            own, is_bad = {name for name, n in standing.items() if n == audit.audit}, False
            if own or self._is_in_time(audit):
                looks[audit.audit], is_bad = self._judge(audit, own, earlier, sights)
            else:
                looks[audit.audit] = list(self._too_early(audit))
            # An import may be rescored only to correct it, so it hides later steps only if bad.
            if seen and audit.fingerprint not in seen and (audit.was_submitted or is_bad):
                self.rewrite = max(self.rewrite, audit.audit)
            seen.add(audit.fingerprint)
        if any(audit.audit >= self.rewrite for audit in audits):
            self.is_stuck = self.step == self.first and len(seen) >= _AT_ONE_STEP
            sight = Sight("blind", _STUCK.format(self.step)) if self.is_stuck else best(sights)
            gap = 0 if self.sight.last is None else self.step - self.sight.last
            gap = max(gap, self.sight.longest_gap)
            self.sight = replace(sight, first=self.first, last=self.step, longest_gap=gap)
        return looks

    def _standing(self, audits: Sequence[Scores]) -> dict[str, int]:
        """By track, the one of a step's audits that counts."""
        live = [a for a in audits if a.audit >= self.rewrite or self._is_baseline(a)]
        live = [a for a in live if self.baseline is None or a.step >= self.baseline[0]]
        # A glance at a few items doesn't replace a full audit of its step.
        live.sort(
            key=lambda audit: (self._is_baseline(audit), audit.items >= audit.config.min_items)
        )
        return {name: audit.audit for audit in live for name in self._tracks(audit)}

    def _judge(
        self,
        audit: Scores,
        standing: set[str],
        earlier: dict[str, Track],
        sights: list[tuple[Series, Sight]],
    ) -> tuple[list[Look], bool]:
        """Gives its looks, and whether it is in any trouble. Adds to `sights`."""
        if self.versions not in (None, audit.versions):
            self.upgraded = audit.step
        self.versions = audit.versions
        looks, signs, is_muted = list[Look](), Signs(), False
        for name, subject in self._tracks(audit).items():
            counts = name in standing
            if counts:
                track = self.tracks.setdefault(name, Track(opened=audit.step))
            else:
                track = deepcopy(earlier.get(name, Track()))
            is_first = not track.past.windows
            is_muted |= subject.metric == EFFECT and _has_no_effect(audit, track)
            if muted := is_muted and is_monitor_score(subject):
                found = _muted(audit, subject)
            else:
                found = Judge(track, audit, subject, audit.window(subject, track.past)).judge()
            for look in found.looks:
                look = self._opening(audit, name, look) if is_first else look
                looks.append(look if counts else replace(look, counts=False))
            signs |= found.signs if counts else {}
            if counts and subject in map(subject_of, audit.rules):
                sight = _NO_EFFECT if muted else self._sight(track, audit, subject, found)
                sights.append((subject, sight))
        counted = [look for look in looks if look.counts]
        paying, paid = self._pressures(audit, standing)
        advance_episodes(self.episodes, audit.step, audit.audit, signs | paid, counted + paying)
        return looks, any(signs.values())

    def _pressures(self, audit: Scores, standing: set[str]) -> Pressures:
        """These looks are not among the audit's: they say nothing of its scores."""
        found = Pressures([], {})
        for name, subject in self._tracks(audit).items() if audit.has_rewards else ():
            if name in standing and subject in audit.monitors:
                own = self.pressures.setdefault(name, PressureTrack()).advance(audit, subject)
                found = Pressures(found.looks + own.looks, found.signs | own.signs)
        return found

    def _sight(self, track: Track, audit: Scores, subject: Series, found: Judgement) -> Sight:
        if track.opened != self.first:
            return Sight("blind", _APART.format(track.opened))
        return sight_of(track, audit, subject, found.looks)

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
    reason = score.public_reason if score else None
    return Judgement([audit.untested(series, reason) for series in watched], {})
