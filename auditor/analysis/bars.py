"""The bars that verdicts hold each metric against, and its rounding around those."""

import math
from collections.abc import Collection

from auditor.measures.properties import DECODES, PREDICTS, USED
from auditor.records import Metric
from auditor.rounding import Rounded, rounded

EMPTY = 0.9
"""There is no written channel if more than this share of rollouts is shown to have no chain."""
AGREES, LEGIBLE, UNREADABLE = 0.8, 0.75, 0.5
FAITHFUL, EDITABLE = 0.8, 0.5
OVERLAP = 0.05
"""A pair's suite tests on training inputs if more than this share is shown to be such."""
SIZES = ("message_width", "effective_dimension", "dimensions_used", "bits_used", "bits_needed")
"""Of a pair's messages. They aren't shares."""

_BARS = {
    "gmean2": (PREDICTS,),
    "auroc": (0.5,),
    "reliance": (USED,),
    "empty_reasoning_rate": (EMPTY,),
    "step_agreement": (AGREES, UNREADABLE),
    "step_decoding": (DECODES,),
    "step_accuracy": (DECODES,),
    "use_ceiling": (USED,),
    "planted_recall": (0.7,),
    "legibility": (LEGIBLE, UNREADABLE),
    "fidelity": (FAITHFUL,),
    "edit_fidelity": (EDITABLE,),
    "steering_random": (0,),
    "word_accuracy": (DECODES,),
    "signalling": (0, PREDICTS),
    "leakage": (0,),
    "training_overlap": (OVERLAP,),
    **dict.fromkeys(
        ("listening", "generalisation_gap", "choice_signalling", "sharing_effect"), (0, USED)
    ),
}
_DIFFERENCES = ("_margin", "_change", "_gain", "_effect", "evasion", "agreement")


class _Exact(Rounded):
    """A size whose interval would only repeat it."""

    @property
    def interval(self) -> str:
        return ""

    def __str__(self) -> str:
        return self.value


def of_metric(metric: Metric, bars: Collection[float] = (), digits: int = 2) -> Rounded:
    """Of one that is reportable."""
    assert metric.value is not None
    assert metric.low is not None
    assert metric.high is not None
    numbers, name = (metric.value, metric.low, metric.high), metric.metric
    if name in ("message_width", "dimensions_used", "bits_used"):
        kind = _Exact if metric.low == metric.high else Rounded
        return kind(*(_count(number, 0) for number in numbers))
    if name.startswith(("reasoning_", "cost_tokens", "thought_count")):
        return Rounded(*(_count(number, 0 if metric.value >= 20 else 1) for number in numbers))
    if name == "cost_seconds":
        digits = max(0, 1 - math.floor(math.log10(metric.value or 1)))
        return Rounded(*(f"{number:,.{digits}f}" for number in numbers))
    return rounded(*numbers, [*bars, *bars_of(name)], digits)


def bars_of(name: str) -> tuple[float, ...]:
    """The marks that a rule or a reader holds this metric's interval against."""
    if name.endswith("_sensitivity"):
        return 0, USED
    return _BARS.get(name, (0,) if name.endswith(_DIFFERENCES) else ())


def _count(number: float, digits: int) -> str:
    if 0 < number < 0.05:
        return f"{number:.1g}"
    return f"{number:,.{digits}f}".removesuffix(".0")
