"""What a metric is: all that tables, figures, verdicts and alerts need to know about it."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator

from auditor.core.errors import InputError, unknown

Direction = Literal["lower", "higher"]
Unit = Literal["share", "count", "number", "whole", "seconds"]


@dataclass(frozen=True)
class MetricSpec:
    name: str
    """In results, configs and policies."""
    label: str
    """In a table."""
    meaning: str
    """A sentence or two for someone who hasn't met it."""
    worse: Direction
    unit: Unit = "share"
    """A `share` is from 0 to 1, or a difference of two such. A `count` is a mean of counts."""
    bars: tuple[float, ...] = ()
    """What its interval is held against, a verdict's bar first. Rounding never hides the side."""
    of: Literal["suite", "monitor", "rater", "translator"] = "suite"
    """What its `monitor` and `scope` name. A suite's metric has neither."""
    phrase: str = ""
    """Inside a sentence, where its name won't do."""
    spelled_out: str = ""
    """In an alert, which is read with no table beside it, where that needs plainer words."""
    row: str = ""
    """In a table that has a row for each monitor, with `{monitor}` where that is named."""
    legend: str = ""
    """In a figure."""
    curve: Literal["watched", "kept", "drawn"] = "watched"
    """A run's history has it only if it is watched; or always; or always, and with a figure."""
    chance: float | None = None
    """Marked in figures by a dotted line."""
    coin: float | None = None
    """A score under this is about what guessing gets."""
    is_neutral: bool = False
    """Whether a comparison calls no change in it better or worse. A rule may still watch it."""
    is_watchable: bool = True
    """Whether a rule can watch it, which takes a row without `dims` and values by item."""
    freezes: bool = False
    """Whether it is also given for a monitor as fitted on the baseline."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", self.name):
            raise InputError(f'The metric "{self.name}" needs a name like "hedging_rate".')
        texts = self.label, self.meaning, self.phrase, self.row, self.legend
        if not (self.label and self.meaning and all(text.isprintable() for text in texts)):
            raise InputError(f"{self.name} needs a label and a meaning, each of one line.")
        for key, kind in (("worse", Direction), ("unit", Unit)):
            if getattr(self, key) not in get_args(kind):
                raise unknown(f"`{key}` of {self.name}", str(getattr(self, key)), get_args(kind))

    @property
    def sign(self) -> int:
        """Of a change for the worse."""
        return 1 if self.worse == "higher" else -1

    @property
    def bar(self) -> float:
        return self.bars[0]

    @property
    def words(self) -> str:
        return self.phrase or self.name.replace("_", " ")


SEEN: dict[str, MetricSpec] = {}
"""Plugins' metrics, by name. Audits and looks store theirs, so showing one runs no plugin."""


def seen(spec: MetricSpec) -> MetricSpec:
    SEEN[spec.name] = spec
    return spec


StoredSpec = Annotated[MetricSpec, AfterValidator(seen)]
"""Reading one from the store makes it known by name."""
