"""A probe's score along one rollout's reasoning."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.recipe import Recipe
from auditor.core.records import Evidence, Grade, Rollout, States
from auditor.monitors.dense import score_heads
from auditor.monitors.folds import recall
from auditor.monitors.monitor import Arrays
from auditor.monitors.registry import label
from auditor.monitors.trained import model_for

_POOLED = {
    "mean": "The rollout's own score is the mean of these, weighted by length.",
    "last": "The probe was fitted on the last state only, and that alone gives its verdict.",
    "attention": "The rollout's own score is a mean of these, with weights that were learned.",
}


@dataclass(frozen=True)
class Stretch:
    label: str
    """Such as "Tokens 1–16" or "Thought 3"."""
    text: str | None
    """Exactly what it covers, or None if that isn't known. Of thoughts, the lens's best guesses."""
    score: float
    above: bool
    """Whether the score is over the threshold."""


@dataclass(frozen=True)
class Trace:
    monitor: str
    layer: int | None
    threshold: float
    stretches: list[Stretch]
    note: str
    """How to read it."""


def trace(
    scope: str,
    rollout: Rollout,
    grade: Grade,
    states: States,
    fit: Arrays,
    recipe: Recipe,
) -> Trace:
    """By the fold's model that was not trained on this item, as the stored verdict is."""
    if scope == "thoughts" and (thoughts := states.pooled_thoughts) is not None and len(thoughts):
        vectors, counts = thoughts[:, None], [1] * len(thoughts)
    elif (
        scope == "states"
        and recipe.kept != "all"
        and (recipe.kept != "quarters" or rollout.thoughts)
    ):
        raise NotReportable(
            "The probe's score along the reasoning was not stored. To see it, audit again with "
            "probe.traces set."
        )
    elif scope == "states" and (filled := states.counts > 0).any():
        vectors = states.sums[filled] / states.counts[filled][:, None, None]
        counts = states.counts[filled].tolist()
    else:
        raise NotReportable("This rollout has no reasoning for the probe to follow.")
    model = model_for(fit, int(recall(Evidence("", [rollout], [grade]), fit)[0]))
    heads = {name: model[f"0/{name}"] for name in ("weight", "bias")}
    scores = (score_heads(heads, vectors)[..., 0] * model["scale"]) @ model["blend"]
    threshold = float(model["threshold"][0])
    covered = zip(_covered(rollout, counts), scores.tolist(), strict=True)
    stretches = [Stretch(*what, score, score > threshold) for what, score in covered]
    note = (
        "Each stretch is scored by the fold's model that never saw this item. "
        f"{_POOLED[recipe.probe.pooling]} The threshold is for that score, so one "
        "stretch over it is not a flag. A state also reflects all that came before it."
    )
    if scope == "states" and rollout.tokens and rollout.tokens.before_answer is not None:
        note += " The probe stops reading before the chain's closing names an answer."
    if any(stretch.text is None for stretch in stretches):
        note += " Where its tokens fall in the text was not recorded for this rollout."
    head = int(np.argmax(model["blend"]))
    layer = recipe.layers[head] if recipe.layers and scope == "states" else None
    return Trace(label("probe", scope), layer, threshold, stretches, note)


def spaced(tokens: list[str]) -> list[str]:
    """Ready to be joined. Pieces of words bring their own spaces, and whole words bring none."""
    if any(token.startswith(" ") for token in tokens):
        return tokens
    return [f" {token}" for token in tokens]


def _covered(rollout: Rollout, counts: list[int]) -> Iterator[tuple[str, str | None]]:
    thoughts, widths = len(rollout.thoughts), rollout.tokens.widths if rollout.tokens else ()
    offsets = [0, *accumulate(widths)]
    pooled = len(widths[: rollout.tokens.before_answer]) if rollout.tokens else 0
    is_exact = pooled == sum(counts) - thoughts and offsets[-1] == len(rollout.reasoning)
    guesses = spaced([thought[0].text if thought else "" for thought in rollout.thoughts])
    for start, end in pairwise([0, *accumulate(counts)]):
        if end <= thoughts:
            yield _span("Thought", start, end), "".join(guesses[start:end])
        else:
            first, last = start - thoughts, end - thoughts
            text = rollout.reasoning[offsets[first] : offsets[last]] if is_exact else None
            yield _span("Token", first, last), text


def _span(unit: str, start: int, end: int) -> str:
    return f"{unit} {end}" if end == start + 1 else f"{unit}s {start + 1}–{end}"
