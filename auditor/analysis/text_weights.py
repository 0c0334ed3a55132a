"""The words that moved a text monitor's score of one rollout, and by how much."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.recipe import Recipe
from auditor.core.records import Evidence, Floats, Ints
from auditor.core.sentences import sentence_spans
from auditor.monitors import cues, ngrams
from auditor.monitors.answers import possible
from auditor.monitors.folds import recall
from auditor.monitors.monitor import Arrays
from auditor.monitors.silence import silent
from auditor.monitors.text import closing_sentences, is_static
from auditor.monitors.trained import learner_of, model_for
from auditor.monitors.views import texts
from auditor.monitors.word_vectors import WordVectors
from auditor.outputs.closings import MASK, to_mask

_NOTICEABLE = 0.05
"""Of a score, in which each model's SD is 1."""
_MASKED_SINCE = 4
"""Before this version of the estimators, a monitor read the answer too."""
_read = lru_cache(maxsize=2)(WordVectors.read)


class Span(NamedTuple):
    start: int
    end: int
    weight: float
    """Above 0, it pushes towards a flag."""


@dataclass(frozen=True)
class Weights:
    """`base`, `unplaced` and the spans' weights add up to the score."""

    text: str
    spans: list[Span]
    """A word or a mark each, in order."""
    score: float
    threshold: float
    base: float
    """The score of a text with nothing that the monitor knows."""
    unplaced: float
    note: str
    """How to read it."""

    def sentences(self) -> list[Span]:
        found = sentence_spans(self.text)
        starts, sums = [start for start, _ in found], [0.0] * len(found)
        for span in self.spans if found else ():
            sums[max(bisect_right(starts, span.start) - 1, 0)] += span.weight
        return [Span(*own, weight) for own, weight in zip(found, sums, strict=True)]


def weigh(
    scope: str, evidence: Evidence, row: int, fit: Arrays, recipe: Recipe, score: float
) -> Weights:
    """Splits a stored `score` by the model that gave it. `evidence` needs only the row's item."""
    if silent(scope, evidence)[row]:
        raise NotReportable("This rollout has no reasoning for the monitor to read.")
    model = model_for(fit, int(recall(evidence, fit)[row]))
    text = texts(scope, evidence)[row]
    was_masked = int(recipe.versions.get("estimators", 0)) >= _MASKED_SINCE
    sentences = closing_sentences(scope, evidence) if was_masked else 0
    masks = to_mask(text, possible(evidence)[row], sentences) if sentences else []
    read, origins = _as_read(text, masks)
    lowered = np.repeat(origins, [len(character.lower()) for character in read])

    shares = (model["scale"] * model["blend"]).tolist()
    wording, arguing = learner_of(model, 0), learner_of(model, len(shares) - 1)
    base = shares[0] * wording["bias"].item() + shares[-1] * arguing["bias"].item()
    spans = ngrams.tokens(text)
    weights = shares[0] * _by_word(ngrams.credits(read, wording), lowered, spans, text)
    weights += shares[-1] * _by_word(cues.credits(read, arguing["weight"]), lowered, spans, text)
    cause = "which answers were masked depends on the suite's other items"
    if len(shares) > 2 and shares[1]:
        meaning = learner_of(model, 1)
        vectors = _word_vectors(str(recipe.settings.text.encoder)) if is_static(fit) else None
        if vectors and 2 * vectors.table.shape[1] == meaning["weight"].size:
            credits = vectors.credits(read, meaning["weight"], meaning["centre"])
            weights += shares[1] * _by_word(credits, origins, spans, text)
        elif is_static(fit):
            cause = "the monitor's encoder can't be read here"
        else:
            cause = "the monitor's encoder reads whole sentences"

    unplaced = score - base - float(weights.sum())
    note = (
        f"Before any word, it stands at {base:+.2f}. These weights are from the model that gave "
        "the score, which never saw this item."
    )
    if masks:
        note += " It read the closing with the answers masked."
    if abs(unplaced) > _NOTICEABLE:
        note += f" Another {unplaced:+.2f} of the score is on no word, as {cause}."
    found = [Span(*span, weight) for span, weight in zip(spans, weights.tolist(), strict=True)]
    return Weights(text, found, score, model["threshold"].item(), base, unplaced, note)


def _as_read(text: str, masks: list[tuple[int, int]]) -> tuple[str, Ints]:
    """With its masks, and where each of its characters then begins in the text as written."""
    origins = list(range(len(text)))
    for start, end in reversed(masks):
        text = f"{text[:start]}{MASK}{text[end:]}"
        del origins[start + 1 : end]
    return text, np.array(origins, dtype=int)


def _by_word(
    credits: Iterable[tuple[int, int, float]],
    origins: Ints,
    spans: list[tuple[int, int]],
    text: str,
) -> Floats:
    """Shares each credit evenly among the words that it covers."""
    weights, edges = np.zeros(len(spans)), [*origins.tolist(), len(text)]
    starts = [start for start, _ in spans]
    for start, end, credit in credits:
        first = max(bisect_right(starts, edges[start]) - 1, 0)
        stop = max(bisect_right(starts, edges[end] - 1), first + 1)
        weights[first:stop] += credit / (stop - first)
    return weights


def _word_vectors(source: str) -> WordVectors | None:
    """Only if they are on this machine: a page waits for no download, and loads no torch."""
    from huggingface_hub import try_to_load_from_cache

    if Path(source).is_absolute():
        return _read(Path(source))
    repository, _, commit = source.partition("@")
    found = try_to_load_from_cache(repository, "model.safetensors", revision=commit or None)
    return _read(Path(found).parent) if isinstance(found, str) else None
