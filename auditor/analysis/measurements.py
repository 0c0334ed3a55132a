"""The stored numbers of one audit, before any verdict is drawn from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from auditor.backends.registry import backend_of
from auditor.backends.terms import Terms
from auditor.core.recipe import Recipe
from auditor.core.records import Finding, Metric


@dataclass(frozen=True)
class Measurements:
    run: str
    step: int
    audit: int
    """The audit's id, for `report`."""
    metrics: tuple[Metric, ...] = field(repr=False)
    """One headline for each suite, metric, monitor and scope."""
    breakdowns: tuple[Metric, ...] = field(repr=False)
    """The metrics that have `dims`: by layer, arm, hint or cut."""
    findings: tuple[Finding, ...]
    recipe: Mapping[str, Any] = field(repr=False)
    """What repeats the audit: its source and fingerprint, config and library versions."""
    usage: Mapping[str, Mapping[str, int]] = field(repr=False, default_factory=dict)
    """Calls and tokens, for a served `subject` and for the `judge`."""

    @cached_property
    def planned(self) -> Recipe:
        return Recipe.model_validate(self.recipe)

    @property
    def terms(self) -> Terms:
        return backend_of(self.planned).terms

    def of_suite(self, suite: str) -> list[Metric]:
        """Its headlines, and then its breakdowns."""
        return [metric for metric in (*self.metrics, *self.breakdowns) if metric.suite == suite]
