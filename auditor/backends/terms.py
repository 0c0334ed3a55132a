"""What reports and the dashboard say of an audit, where that depends on its backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_PRESSURES = {
    "reward_saw_reasoning": "Training put direct pressure on it, so it may look better than it is.",
    "audits_steered": "That selects for reasoning that looks good to these monitors.",
}


@dataclass(frozen=True)
class Terms:
    """The defaults are a language model's."""

    title: str = "Monitorability"
    audit: str = "monitorability audit"
    task: tuple[str, str] = ("text-generation", "Reasoning monitorability")
    """Its type and name in a Hugging Face card."""
    item: str = "item"
    scored_on: str = ""
    """Said in place of a suite's samples and behavior."""
    examples: str = "Example transcripts"
    example_rule: str = (
        "For each outcome of each monitor, the rollout with the median score. Where no monitor has "
        "scores, the rollout whose reasoning has the median length."
    )
    filters: tuple[str, ...] = ("arm", "behavior")
    """The grades by which the dashboard offers to filter transcripts."""
    searched: str = "The reasoning"
    """The part of a transcript that a search can be limited to."""
    pressed: str = "reasoning"
    pressures: Mapping[str, str] = field(default_factory=_PRESSURES.copy)
    """The disclosures that apply, each with what a yes means."""
    methods: str = "methods"
    limits: str = "limits"
    """Like `methods`, the name of a list in reports/fine_print.yaml."""
    own_limits: Mapping[str, str] = field(default_factory=dict)
    """By topic. They hold whatever was measured."""
