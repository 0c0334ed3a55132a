"""Monitors with nothing to learn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.errors import InputError, first_line
from auditor.monitors import Arrays, Monitor, Resources
from auditor.monitors.views import texts
from auditor.plugins import MonitorSpec
from auditor.records import Evidence, Grade, Verdicts


@dataclass(frozen=True)
class FixedMonitor:
    read: Callable[[Grade], int | None]

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Verdicts:
        scores = np.array([self.read(grade) for grade in evidence.grades], dtype=float)
        return Verdicts(scores, scores == 1)


@dataclass(frozen=True)
class CustomMonitor:
    name: str
    scope: str
    spec: MonitorSpec

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Verdicts:
        seen = texts(self.scope, evidence)
        try:
            scores = np.array([self.spec.score(text) for text in seen], dtype=float)
            if scores.ndim != 1 or np.isinf(scores).any():
                raise ValueError("it must return one finite number, or None")
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f'The monitor "{self.name}" failed. {cause}') from error
        return Verdicts(scores, scores > self.spec.threshold)


def imported_flag(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.flag)


def arm_only(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.arm)
