"""Embeds texts with an encoder's own vector for each token, without running the encoder.

Running it takes a hundred times as long, and needs torch. The vectors alone still bring together
words of like meaning, which n-grams can't.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open
from scipy.sparse import csr_matrix
from tokenizers import Tokenizer

from auditor.core.records import Floats
from auditor.core.sentences import sentence_spans

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_TABLE = re.compile(
    r"(.*\.)?(word_embeddings|tok_embeddings|embed_tokens|shared|embedding)\.weight"
)
_FADE = 0.6
"""A sentence's weight in the closing, relative to the one after it."""
_CHARACTERS_AT_ONCE = 2**20
"""Each sentence of a batch holds a vector, so a count of long chains would take gigabytes."""


@dataclass(frozen=True)
class WordVectors:
    """A sentence is the direction of its tokens' sum. A text is the mean of its sentences, and a
    second mean that favours the last ones."""

    tokenizer: Tokenizer
    table: Floats
    """[tokens, width]"""

    def __post_init__(self) -> None:
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    @classmethod
    def read(cls, folder: Path) -> WordVectors | None:
        """None if the files are in a form that only sentence-transformers can read."""
        # NumPy has no bfloat16, which is a TypeError.
        unreadable = OSError, SafetensorError, TypeError
        with suppress(*unreadable), safe_open(folder / "model.safetensors", "numpy") as weights:
            if name := next(filter(_TABLE.fullmatch, weights.keys()), None):
                table, spelling = weights.get_tensor(name), (folder / "tokenizer.json").read_bytes()
                with suppress(ValueError):
                    return cls(Tokenizer.from_buffer(spelling), table)
        return None

    @classmethod
    def of(cls, model: SentenceTransformer) -> WordVectors | None:
        """None if it has no vector for each token."""
        import torch

        tokenizer = getattr(model, "tokenizer", None)
        tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
        kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
        if isinstance(tokenizer, Tokenizer):
            for layer in model.modules():
                if isinstance(layer, kinds) and len(layer.weight) >= tokenizer.get_vocab_size():
                    table = layer.weight.detach().float().cpu().numpy()
                    return cls(Tokenizer.from_str(tokenizer.to_str()), table)
        return None

    def embed(self, texts: Sequence[str]) -> Floats:
        """[texts, 2 × width]; zeros for a text with no sentence."""
        distinct, pieces = list(dict.fromkeys(texts)), dict[str, list[int]]()
        pooled: dict[str, Floats] = {}
        batches = np.cumsum([len(text) for text in distinct]) // _CHARACTERS_AT_ONCE
        for _, rows in groupby(range(len(distinct)), batches.__getitem__):
            batch = [distinct[row] for row in rows]
            each = [[text[slice(*span)] for span in sentence_spans(text)] for text in batch]
            sums = self._sums(list(chain(*each)), pieces)
            ends = np.cumsum([len(sentences) for sentences in each])
            for text, own in zip(batch, np.split(sums / _lengths(sums), ends[:-1]), strict=True):
                pooled[text] = (_shares(len(own)) @ own).ravel()
        return np.array([pooled[text] for text in texts])

    def credits(
        self, text: str, weight: Floats, centre: Floats
    ) -> Iterator[tuple[int, int, float]]:
        """Each word's span, and its part of `(embedding - centre) @ weight`."""
        spans, pieces = sentence_spans(text), dict[str, list[int]]()
        weights = weight.reshape(2, -1)
        usual = (weights * centre.reshape(2, -1)).sum(axis=1)
        for span, shares in zip(spans, _shares(len(spans)).T, strict=True):
            words = list(re.compile(r"\S+").finditer(text, *span))
            vectors = self._sums([word[0] for word in words], pieces)
            parts = vectors @ (shares @ weights) / _lengths(vectors.sum(axis=0))
            for word, part in zip(words, parts - shares @ usual / len(words), strict=True):
                yield word.start(), word.end(), float(part)

    def _sums(self, texts: Sequence[str], pieces: dict[str, list[int]]) -> Floats:
        """Of each text's tokens. Words recur, so `pieces` keeps the tokens of each."""
        words = [text.split() for text in texts]
        for word in set(chain(*words)) - pieces.keys():
            pieces[word] = self.tokenizer.encode(f" {word}", add_special_tokens=False).ids
        rows = [list(chain.from_iterable(map(pieces.__getitem__, own))) for own in words]
        used, columns = np.unique(np.fromiter(chain(*rows), int), return_inverse=True)
        starts, ones = np.cumsum([0, *map(len, rows)]), np.ones(len(columns), np.float32)
        counts = csr_matrix((ones, columns, starts), (len(rows), len(used)))
        return np.asarray(counts @ self.table[used].astype(np.float32))


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def _shares(sentences: int) -> Floats:
    """[2, sentences]: each one's weight in the two means."""
    weights = np.array([np.ones(sentences), _FADE ** np.arange(sentences)[::-1]])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
