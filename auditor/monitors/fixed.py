"""Monitors with nothing to learn."""

from collections.abc import Callable
from functools import partial

import numpy as np

from auditor.core.errors import AuditorError, InputError, first_line
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Evidence, Grade, Rulings
from auditor.monitors import judge
from auditor.monitors.monitor import Monitor, Resources, Untrained
from auditor.monitors.silence import silenced, silent
from auditor.monitors.views import texts


def imported_flag(scope: str, resources: Resources) -> Monitor:
    return Untrained(partial(_from_grades, lambda grade: grade.flag, scope))


def arm_only(scope: str, resources: Resources) -> Monitor:
    return Untrained(partial(_from_grades, lambda grade: grade.arm, scope))


def _from_grades(read: Callable[[Grade], int | None], scope: str, evidence: Evidence) -> Rulings:
    scores = np.array([read(grade) for grade in evidence.grades], dtype=float)
    # A log may leave out, or redact, the chains that its own monitor was shown.
    if scope == "reasoning" and any(r.reasoning for r in evidence.rollouts):
        shown = np.array([not rollout.is_redacted for rollout in evidence.rollouts])
        scores[silent(scope, evidence) & shown & ~np.isnan(scores)] = 0
    return Rulings(scores, scores == 1)


def scoring(name: str, spec: MonitorSpec, scope: str, resources: Resources) -> Monitor:
    """For a spec that gives `score` or `with_judge`."""

    def read(evidence: Evidence) -> Rulings:
        try:
            found = _scored(spec, scope, resources, evidence)
            if found.scores.ndim != 1 or np.isinf(found.scores).any():
                raise ValueError("it must return one finite number, or None")
        except AuditorError:  # The judge's, which are no fault of the monitor.
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f'The monitor "{name}" failed. {cause}') from error
        return silenced(found, silent(scope, evidence))

    return Untrained(read)


def _scored(spec: MonitorSpec, scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    if spec.score is None:
        return judge.build(scope, resources, spec).judge(evidence, {})
    seen, empty = texts(scope, evidence), silent(scope, evidence)
    given = [0 if empty[row] else spec.score(text) for row, text in enumerate(seen)]
    scores = np.array(given, dtype=float)
    reasons = ["It returned no score." if lost else None for lost in np.isnan(scores)]
    return Rulings(scores, scores > spec.threshold, explanations=reasons)
