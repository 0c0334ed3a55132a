"""Reads a text's wording: its words, and its runs of two and three."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import mmh3
import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import expit

from auditor.core.records import Bools, Dims, Evidence, Floats, Ints
from auditor.monitors.folds import problems
from auditor.monitors.monitor import Arrays

# A Chinese or Japanese character counts as a word, as those scripts have no spaces.
_TOKEN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[^\w\s]")
_SHORT, _ALL = 2**20, 2**31
"""The columns of words and pairs, which stored fits rely on, and those of all n-grams."""
_FEWEST_TRIPLES = 5
"""Texts with a triple. Rarer ones would be most of the columns, and add nothing."""
_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)
_STOPPING = {"maxiter": 1000, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}


def tokens(text: str) -> list[tuple[int, int]]:
    """(start, end) of each word and each mark of punctuation."""
    return [match.span() for match in _TOKEN.finditer(text)]


def _columns(text: str) -> list[Ints]:
    """Of the words, the pairs and the triples, each in the text's order."""
    words = list(map(str.encode, _TOKEN.findall(text.lower())))
    one, two = (
        np.abs(np.fromiter(map(mmh3.hash, grams), np.int64))
        for grams in (words, map(b" ".join, pairwise(words)))
    )
    three = (two[:-1] * 1_000_003 + one[2:]) % (_ALL - _SHORT)
    return [one % _SHORT, two % _SHORT, _SHORT + three]


@dataclass(frozen=True)
class Counts:
    values: csr_matrix
    """[texts, columns]: 1 + log of each count."""
    columns: Ints
    """Those that any text has, in order."""
    origins: Ints
    """[texts, 2]: a number for each one's problem, and one for its content."""

    @classmethod
    def of(cls, texts: Sequence[str], problems: Sequence[str]) -> "Counts":
        places: dict[str, int] = {}  # A group's rollouts share their prompt.
        rows = [places.setdefault(text, len(places)) for text in texts]
        each = [np.unique(np.concatenate(_columns(text)), return_counts=True) for text in places]
        found, counts = (np.concatenate(part, dtype=np.int32) for part in zip(*each, strict=True))
        columns, indices = np.unique(found, return_inverse=True)
        starts = np.cumsum([0, *(len(own) for own, _ in each)])
        values = csr_matrix((1 + np.log(counts), indices, starts), (len(places), len(columns)))
        origins = np.column_stack([np.unique(problems, return_inverse=True)[1], rows])
        return cls(values[rows], columns, origins)

    def __getitem__(self, rows: Bools) -> "Counts":
        return Counts(self.values[rows], self.columns, self.origins[rows])


@dataclass(frozen=True)
class NgramLearner:
    """Counts, weighted towards what differs by class and away from topics, by the training rows."""

    read: Callable[[Evidence], list[str]]
    heads: tuple[Dims, ...] = ({"features": "ngrams"},)

    def features(self, evidence: Evidence) -> Counts:
        return Counts.of(self.read(evidence), problems(evidence))

    def fit(self, features: Counts, target: Bools) -> Arrays:
        documents = np.bincount(features.values.indices, minlength=len(features.columns))
        shared = np.flatnonzero(
            documents >= np.where(features.columns < _SHORT, 2, _FEWEST_TRIPLES)
        )
        values = features.values[:, shared]
        weights = spread(values, features.origins, target) * (1 + _contrast(values, target))
        # Earlier fits hold each column's IDF, and these weights take its place.
        fit = {"columns": features.columns[shared], "idf": weights.astype(np.float32)}
        path = logistic_path(_weighted(fit, features), target, _PENALTIES)[None]
        return fit | {"weight": path[..., :-1].astype(np.float32), "bias": path[..., -1]}

    def scores(self, fit: Arrays, features: Counts) -> Floats:
        return np.asarray((_weighted(fit, features) @ fit["weight"][0].T)[:, None] + fit["bias"])


def spread(values: csr_matrix, origins: Ints, target: Bools) -> Floats:
    """For each column: how many problems have it, as a share of those that would by chance.

    A topic's words crowd into a few problems, which a fit could memorise by them. Chance is worked
    out within each class, so an admission loses nothing where few problems have the behavior.
    """
    seen, expected = np.zeros((2, values.shape[1]))
    for rows in map(np.flatnonzero, (target, ~target)):
        # A problem's copies of one text, such as its prompt, count once.
        distinct, first = np.unique(origins[rows], axis=0, return_index=True)
        own, count = values[rows[first]], len(first)
        _, group, sizes = np.unique(distinct[:, 0], return_inverse=True, return_counts=True)
        seen += (csr_matrix((np.ones(count), (group, np.arange(count)))) @ own).getnnz(axis=0)
        lacking = 1 - np.arange(count + 1) / count
        pairs = zip(*np.unique(sizes, return_counts=True), strict=True)
        by_documents = np.sum([alike * (1 - lacking**size) for size, alike in pairs], axis=0)
        expected += by_documents[own.getnnz(axis=0)]
    return np.asarray(np.minimum(1, seen / expected))


def _contrast(values: csr_matrix, target: Bools) -> Floats:
    """The log ratio of a column's rates by class. It lets one admission outweigh a long chain."""
    rates = [values[rows].getnnz(axis=0) / rows.sum() + 2 / len(rows) for rows in (target, ~target)]
    return np.asarray(np.abs(np.log(rates[0] / rates[1])))


def credits(text: str, fit: Arrays) -> Iterator[tuple[int, int, float]]:
    """Each n-gram's span in `text.lower()`, and its part of the score less the bias."""
    row = _weighted(fit, Counts.of([text], [""]))
    parts = row.data * fit["weight"][0, 0, row.indices]
    by_column = dict(zip(fit["columns"][row.indices].tolist(), parts.tolist(), strict=True))
    spans, grams = tokens(text.lower()), _columns(text)
    counts = Counter(np.concatenate(grams).tolist())
    for further, columns in enumerate(grams):
        for at, column in enumerate(columns.tolist()):
            if column in by_column:
                yield spans[at][0], spans[at + further][1], by_column[column] / counts[column]


def _weighted(fit: Arrays, features: Counts) -> csr_matrix:
    """The fit's columns times their weights, in rows of unit length."""
    counts = features.values
    shape = counts.shape[0], len(fit["columns"])
    at = np.searchsorted(features.columns, fit["columns"])
    known = np.flatnonzero(np.append(features.columns, -1)[at] == fit["columns"])
    places = np.zeros(len(features.columns), dtype=np.int32)
    places[at[known]] = known + 1
    kept = np.flatnonzero(found := places[counts.indices])
    columns, starts = found[kept] - 1, np.searchsorted(kept, counts.indptr)
    values = counts.data[kept] * fit["idf"][columns]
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
