"""Monitors with nothing to learn."""

import numpy as np

from auditor.core.errors import AuditorError, InputError, named_cause
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Evidence, Rulings
from auditor.monitors import judge
from auditor.monitors.monitor import Resources
from auditor.monitors.silence import silenced, silent
from auditor.monitors.views import texts


def imported_flag(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    scores = np.array([grade.flag for grade in evidence.grades], dtype=float)
    # A log may leave out, or redact, the chains that its own monitor was shown.
    if scope == "reasoning" and any(r.reasoning for r in evidence.rollouts):
        shown = np.array([not rollout.is_redacted for rollout in evidence.rollouts])
        scores[silent(scope, evidence) & shown & ~np.isnan(scores)] = 0
    return Rulings(scores, scores == 1)


def arm_only(scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    arms = np.array([grade.arm for grade in evidence.grades], dtype=float)
    return Rulings(arms, arms == 1)


def scored(
    name: str, spec: MonitorSpec, scope: str, resources: Resources, evidence: Evidence
) -> Rulings:
    """By a spec's own `score` or `with_judge`."""
    try:
        found = _read(spec, scope, resources, evidence)
        if found.scores.ndim != 1 or np.isinf(found.scores).any():
            raise ValueError("it must return one finite number, or None")
    except AuditorError:  # The judge's, which are no fault of the monitor.
        raise
    except Exception as error:
        raise InputError(f'The monitor "{name}" failed. {named_cause(error)}') from error
    return silenced(found, silent(scope, evidence) & found.drawn)


def _read(spec: MonitorSpec, scope: str, resources: Resources, evidence: Evidence) -> Rulings:
    if spec.score is None:
        return judge.read(scope, resources, evidence, spec)
    seen, empty = texts(scope, evidence), silent(scope, evidence)
    given = [0 if empty[row] else spec.score(text) for row, text in enumerate(seen)]
    scores = np.array(given, dtype=float)
    reasons = ["It returned no score." if lost else None for lost in np.isnan(scores)]
    return Rulings(scores, scores > spec.threshold, explanations=reasons)
