"""Embeds texts of any length with a sentence-transformers model, through a disk cache."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from auditor.checkpoints.location import Snapshot
from auditor.core import progress
from auditor.core.cache import Cache
from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key
from auditor.core.records import Floats
from auditor.core.sentences import sentence_spans
from auditor.monitors.word_vectors import WordVectors

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_VERSION = 1
_TEXTS_PER_SAVE = 128
_REMEMBERED = 2**15
"""Sentences, in memory: 70 MB with the default encoder. On disk, they would outgrow the states."""


class Embedder:
    """A text becomes the mean and the maximum of its sentences' embeddings.

    Encoders silently drop whatever follows their first few hundred tokens, so no text is passed
    whole. The maximum keeps one telling sentence from being averaged away in a long chain.
    """

    def __init__(self, encoder: Snapshot, cache: Cache) -> None:
        self._encoder = encoder
        self._cache = cache
        self._recent: OrderedDict[str, Floats] = OrderedDict()
        """[parts, width] by sentence, with the last used last."""

    @cached_property
    def word_vectors(self) -> WordVectors:
        if found := WordVectors.read(self._encoder.folder) or WordVectors.of(self._model):
            return found
        raise InputError(
            f"The text encoder {self._encoder.source} has no vector for each token. Set "
            "text.contextual to true, which runs the whole encoder."
        )

    def embed(self, texts: Sequence[str]) -> Floats:
        """[texts, 2 × encoder width]; zeros for a text with no sentence."""
        keys = [content_key("embedding", _VERSION, self._encoder.fingerprint, t) for t in texts]
        known = self._cache.get(set(keys))
        todo = [
            pair for pair in dict(zip(keys, texts, strict=True)).items() if pair[0] not in known
        ]
        with progress.bar("Embedding", len(todo)) as advance:
            for start in range(0, len(todo), _TEXTS_PER_SAVE):
                batch = dict(todo[start : start + _TEXTS_PER_SAVE])
                vectors = self._compute(list(batch.values()))
                fresh = {key: row.tobytes() for key, row in zip(batch, vectors, strict=True)}
                self._cache.put(fresh)
                known |= fresh
                advance(len(batch))
        return np.stack([np.frombuffer(known[key], dtype=np.float32) for key in keys])

    def _compute(self, texts: list[str]) -> Floats:
        sentences = [[text[start:end] for start, end in sentence_spans(text)] for text in texts]
        known = self._embed_sentences(list(dict.fromkeys(chain(*sentences))) or [""])
        width = next(iter(known.values())).shape[1]
        pooled = np.zeros((len(texts), 2 * width), dtype=np.float32)
        for row, own in zip(pooled, sentences, strict=True):
            if own:
                vectors = np.concatenate([known[sentence] for sentence in own])
                row[:] = np.concatenate([vectors.mean(axis=0), vectors.max(axis=0)])
        return pooled

    def _embed_sentences(self, sentences: list[str]) -> dict[str, Floats]:
        recent = self._recent
        new = {sentence: self._fit(sentence) for sentence in sentences if sentence not in recent}
        if parts := list(dict.fromkeys(chain(*new.values()))):
            encoded = self._model.encode(parts, normalize_embeddings=True, show_progress_bar=False)
            by_part = dict(zip(parts, np.asarray(encoded), strict=True))
            recent |= {key: np.stack([by_part[part] for part in own]) for key, own in new.items()}
        found = {sentence: recent.pop(sentence) for sentence in sentences}
        recent |= found
        while len(recent) > _REMEMBERED:
            recent.popitem(last=False)
        return found

    def _fit(self, sentence: str) -> list[str]:
        """Halves a sentence until each part fits the encoder."""
        limit = self._model.max_seq_length
        if limit is None or len(sentence) < 2:
            return [sentence]
        if len(self._model.tokenizer.encode(sentence, verbose=False)) <= limit:
            return [sentence]
        middle = len(sentence) // 2
        space = sentence.rfind(" ", middle // 2, middle)
        middle = space if space > 0 else middle
        return self._fit(sentence[:middle]) + self._fit(sentence[middle:])

    @cached_property
    def _model(self) -> SentenceTransformer:
        from sentence_transformers import SentenceTransformer

        try:
            return SentenceTransformer(str(self._encoder.folder), local_files_only=True)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Can't load the text encoder {self._encoder.source}: {first_line(error)}"
            ) from error
