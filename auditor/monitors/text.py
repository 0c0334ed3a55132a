"""Reads text through word n-grams, sentence embeddings and discourse cues, blended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import expit
from sklearn.feature_extraction.text import HashingVectorizer

from auditor.core.records import Bools, Dims, Evidence, Floats
from auditor.monitors.answers import possible
from auditor.monitors.cues import CueLearner
from auditor.monitors.dense import DenseLearner
from auditor.monitors.monitor import Arrays, Monitor, Resources
from auditor.monitors.trained import Learner, TrainedMonitor
from auditor.monitors.views import texts
from auditor.outputs.closings import SENTENCES, masked

_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)
_STOPPING = {"maxiter": 1000, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
_NGRAM_SHARES = (0.5, 0.75, 0.25, 1.0, 0.0)
_CUE_SHARES = (0.5, 0.25, 0.75, 0.0)
"""Never 1, so that text with no cue is ranked exactly as it would be without them."""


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
            if self._scope in ("reasoning", "translation"):
                # A thought's sentence is a bare value, so a longer closing would leave no steps.
                is_terse = self._scope == "translation" and evidence.latent != "soft"
                pairs = zip(found, possible(evidence), strict=True)
                found = [masked(*pair, 1 if is_terse else SENTENCES) for pair in pairs]
            self._last = evidence, found
        return self._last[1]


def reading(read: Callable[[Evidence], list[str]], scope: str, resources: Resources) -> Monitor:
    embedder = resources.embedder
    learners: list[Learner] = [NgramLearner(read)]
    mixes = [[1.0]]
    if embedder is not None:
        heads = [{"features": "embeddings"}]
        learners.append(DenseLearner(heads, lambda e: embedder.embed(read(e))[:, None]))
        mixes = [[share, 1 - share] for share in _NGRAM_SHARES]
    blends = [[*np.multiply(mix, 1 - share), share] for share in _CUE_SHARES for mix in mixes]
    return TrainedMonitor([*learners, CueLearner(read)], np.array(blends), scope)


@dataclass(frozen=True)
class NgramLearner:
    """TF-IDF of words and word pairs. Hashing leaves only the IDF to learn, from training rows."""

    read: Callable[[Evidence], list[str]]
    heads: tuple[Dims, ...] = ({"features": "ngrams"},)

    def features(self, evidence: Evidence) -> csr_matrix:
        # A Chinese or Japanese character counts as a word, as those scripts have no spaces.
        words = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[^\w\s]"
        hasher = HashingVectorizer(
            token_pattern=words, ngram_range=(1, 2), alternate_sign=False, norm=None
        )
        places: dict[str, int] = {}  # A group's rollouts share their prompt.
        rows = [places.setdefault(text, len(places)) for text in self.read(evidence)]
        counts = hasher.transform(list(places))
        counts.data = 1 + np.log(counts.data)
        return counts if len(places) == len(rows) else counts[rows]

    def fit(self, features: csr_matrix, target: Bools) -> Arrays:
        columns, documents = np.unique(features.indices, return_counts=True)
        if (shared := documents >= 2).any():
            columns, documents = columns[shared], documents[shared]
        else:
            columns, documents = np.array([0]), np.array([(columns == 0).sum()])
        idf = 1 + np.log((1 + len(target)) / (1 + documents))
        fit = {"columns": columns.astype(np.int32), "idf": idf.astype(np.float32)}
        path = logistic_path(_weighted(fit, features), target, _PENALTIES)[None]
        return fit | {"weight": path[..., :-1].astype(np.float32), "bias": path[..., -1]}

    def scores(self, fit: Arrays, features: csr_matrix) -> Floats:
        return np.asarray((_weighted(fit, features) @ fit["weight"][0].T)[:, None] + fit["bias"])


def _weighted(fit: Arrays, features: csr_matrix) -> csr_matrix:
    """The fit's columns times their IDF, in rows of unit length.

    SciPy's indexing would go through all of the million hashed columns in each call.
    """
    shape = features.shape[0], len(fit["columns"])
    places = np.zeros(features.shape[1], dtype=np.int32)
    places[fit["columns"]] = np.arange(1, shape[1] + 1)
    kept = np.flatnonzero(found := places[features.indices])
    columns, starts = found[kept] - 1, np.searchsorted(kept, features.indptr)
    values = features.data[kept] * fit["idf"][columns]
    rows = np.repeat(np.arange(shape[0]), np.diff(starts))
    lengths = np.sqrt(np.bincount(rows, values**2))
    return csr_matrix((values / lengths[rows], columns, starts), shape)


def logistic_path(features: csr_matrix, target: Bools, penalties: Sequence[float]) -> Floats:
    """[penalties, width + 1], with the bias last. Each fit starts from the one before.

    Logistic regression with balanced classes. The objective and the stopping rule are those of
    scikit-learn's, whose checks take longer than the arithmetic in an audit's hundreds of fits.
    """
    share = np.where(target, 0.5 / target.sum(), 0.5 / (~target).sum())
    sign, transposed = np.where(target, -1.0, 1.0), features.T

    def loss(both: Floats, penalty: float) -> tuple[float, Floats]:
        weight = both[:-1]
        wrongness = sign * (features @ weight + both[-1])
        errors = share * sign * expit(wrongness)
        value = share @ np.logaddexp(0, wrongness) + penalty / 2 * (weight @ weight)
        return value, np.append(transposed @ errors + penalty * weight, errors.sum())

    path = [np.zeros(features.shape[1] + 1)]
    for penalty in penalties:
        path.append(minimize(loss, path[-1], (penalty,), "L-BFGS-B", True, options=_STOPPING).x)
    return np.array(path[1:])
