"""Reads text through word n-grams, embeddings and discourse cues, blended."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.core.records import Evidence, Rulings
from auditor.monitors import cues
from auditor.monitors.answers import possible
from auditor.monitors.dense import DenseLearner
from auditor.monitors.embeddings import Embedder
from auditor.monitors.monitor import Arrays, Monitor, Resources
from auditor.monitors.ngrams import NgramLearner
from auditor.monitors.ridge import RidgeLearner
from auditor.monitors.trained import Learner, TrainedMonitor
from auditor.monitors.views import texts
from auditor.outputs.closings import SENTENCES, masked

_NGRAM_SHARES = (0.75, 0.5, 0.25, 1.0, 0.0)
_CUE_SHARES = (0.4, 0.2, 0.75, 0.0)
"""Never 1, so that text with no cue is ranked exactly as it would be without them."""
_LEAST_GAIN = 0.1
"""On a few dozen items, the blend that leads by less is mostly the luckiest."""
_EMBEDDINGS = ({"features": "embeddings"},)
_STATIC = "static"
"""A fit has this array if its embeddings came from word vectors."""


def build(scope: str, resources: Resources) -> Monitor:
    return reading(View(scope), scope, resources)


class View:
    """A scope's texts, with the answer masked in a chain. All learners share one reading."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._last: tuple[Evidence, list[str]] | None = None

    def __call__(self, evidence: Evidence) -> list[str]:
        if self._last is None or self._last[0] is not evidence:
            found = texts(self._scope, evidence)
            if sentences := closing_sentences(self._scope, evidence):
                pairs = zip(found, possible(evidence), strict=True)
                found = [masked(*pair, sentences) for pair in pairs]
            self._last = evidence, found
        return self._last[1]


def closing_sentences(scope: str, evidence: Evidence) -> int:
    """How many have their answers masked."""
    if scope not in ("reasoning", "translation"):
        return 0
    # A thought's sentence is a bare value, so a longer closing would leave no steps.
    return 1 if scope == "translation" and evidence.latent != "soft" else SENTENCES


def reading(read: Callable[[Evidence], list[str]], scope: str, resources: Resources) -> Monitor:
    if resources.embedder is None:
        return _blended(read, scope, None)
    return _Embedding(read, scope, resources.embedder, not resources.is_contextual)


def is_static(fit: Arrays) -> bool:
    return _STATIC in fit


@dataclass(frozen=True)
class _Embedding:
    """It judges with the kind of embedding that the fit was made with, whichever it would fit."""

    read: Callable[[Evidence], list[str]]
    scope: str
    embedder: Embedder
    fits_static: bool

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        fit = self._monitor(self.fits_static).fit(evidence, cross_fit)
        return fit | {_STATIC: np.ones(1)} if self.fits_static else fit

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        return self._monitor(is_static(fit)).judge(evidence, fit)

    def _monitor(self, static: bool) -> TrainedMonitor:
        read, embedder = self.read, self.embedder
        learner: Learner = (
            RidgeLearner(_EMBEDDINGS, lambda e: embedder.word_vectors.embed(read(e)), 1e-4)
            if static
            else DenseLearner(_EMBEDDINGS, lambda e: embedder.embed(read(e))[:, None])
        )
        return _blended(read, self.scope, learner)


def _blended(
    read: Callable[[Evidence], list[str]], scope: str, embeddings: Learner | None
) -> TrainedMonitor:
    learners: list[Learner] = [NgramLearner(read)]
    mixes = [[1.0]]
    if embeddings is not None:
        learners.append(embeddings)
        mixes = [[share, 1 - share] for share in _NGRAM_SHARES]
    blends = [[*np.multiply(mix, 1 - share), share] for share in _CUE_SHARES for mix in mixes]
    return TrainedMonitor([*learners, cues.learner(read)], np.array(blends), scope, _LEAST_GAIN)
