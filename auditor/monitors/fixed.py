"""Monitors with nothing to learn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.monitors import Arrays, Monitor, Resources
from auditor.records import Evidence, Grade, Verdicts


@dataclass(frozen=True)
class FixedMonitor:
    read: Callable[[Grade], int | None]

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        return {}

    def judge(self, evidence: Evidence, fit: Arrays) -> Verdicts:
        scores = np.array([self.read(grade) for grade in evidence.grades], dtype=float)
        return Verdicts(scores, scores == 1)


def imported_flag(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.flag)


def arm_only(scope: str, resources: Resources) -> Monitor:
    return FixedMonitor(lambda grade: grade.arm)
