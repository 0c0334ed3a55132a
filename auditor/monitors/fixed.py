"""Monitors with nothing to learn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.core.errors import AuditorError, InputError, first_line
from auditor.core.records import Evidence, Grade, Rulings
from auditor.monitors import Arrays, Monitor, Resources, judge
from auditor.monitors.silence import silenced, silent
from auditor.monitors.views import texts


@dataclass(frozen=True)
class FixedMonitor:
    read: Callable[[Grade], int | None]
    scope: str

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        scores = np.array([self.read(grade) for grade in evidence.grades], dtype=float)
        # A log may leave out, or redact, the chains that its own monitor was shown.
        if self.scope == "reasoning" and any(r.reasoning for r in evidence.rollouts):
            shown = np.array([not rollout.is_redacted for rollout in evidence.rollouts])
            scores[silent(self.scope, evidence) & shown & ~np.isnan(scores)] = 0
        return Rulings(scores, scores == 1)


@dataclass(frozen=True)
class CustomMonitor:
    name: str
    scope: str
    resources: Resources

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        try:
            found = self._read(evidence)
            if found.scores.ndim != 1 or np.isinf(found.scores).any():
                raise ValueError("it must return one finite number, or None")
        except AuditorError:  # The judge's, which are no fault of the monitor.
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f'The monitor "{self.name}" failed. {cause}') from error
        return silenced(found, silent(self.scope, evidence))

    def _read(self, evidence: Evidence) -> Rulings:
        spec = self.resources.custom[self.name]
        if spec.score is None:
            return judge.build(self.scope, self.resources, spec).judge(evidence, {})
        seen, empty = texts(self.scope, evidence), silent(self.scope, evidence)
        given = [0 if empty[row] else spec.score(text) for row, text in enumerate(seen)]
        scores = np.array(given, dtype=float)
        reasons = ["It returned no score." if lost else None for lost in np.isnan(scores)]
        return Rulings(scores, scores > spec.threshold, explanations=reasons)


def imported_flag(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.flag, scope)


def arm_only(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.arm, scope)
