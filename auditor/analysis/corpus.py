"""Texts as one array of word ids, in which phrases can be found and counted."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
from scipy.sparse import csc_matrix

from auditor.core.records import Ints

Words = tuple[int, ...]

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han have no spaces, so each character is a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_ENDS = ".!?\n。！？।؟"
_PAUSES = r"""\s,;:'"`*()\[\]{}…\u2018\u2019“”«»—、\uff0c\uff1b：\uff08\uff09「」"""
_LETTERS = f"[^{_UNSPACED}{_ENDS}{_PAUSES}]+"
_WORD = re.compile(f"{_LETTERS}(?:['’.]{_LETTERS})*|[{_UNSPACED}{_ENDS}]")
_POSSESSIVE = re.compile(r"(?<=[a-z])'s\b")
_END = 0
"""The id of what ends a sentence or a text. No phrase crosses it."""


class Corpus:
    """A place is an index into `words`."""

    def __init__(self, texts: Sequence[str], ids: dict[str, int] | None = None) -> None:
        """`ids` are another corpus's, to which this one adds."""
        self.ids = ids or defaultdict(count(1).__next__, dict.fromkeys(_ENDS, _END))
        # Each text opens with an end, and one closes the last, so every word has two neighbours.
        split = [["\n", *_WORD.findall(_plain(text))] for text in texts]
        sizes = np.array([len(words) for words in split], dtype=int)
        flat = (self.ids[word] for words in (*split, ["\n"]) for word in words)
        self.words = np.fromiter(flat, np.int64, sizes.sum() + 1)
        self.text_at = np.repeat(np.arange(len(texts)), sizes)
        self.sentence_at = np.cumsum(self.words == _END)
        self.lengths = np.bincount(self.text_at, self.words[:-1] != _END, len(texts)).astype(float)
        self._texts, self._starts = texts, np.cumsum(sizes) - sizes

    def places(self, phrase: Words) -> Ints:
        """Where each occurrence starts."""
        found = np.flatnonzero(self.words == phrase[0])
        for offset, word in enumerate(phrase[1:], 1):
            found = found[self.words[found + offset] == word]
        return found

    def counts(self, places: Ints) -> Ints:
        """By text."""
        return np.bincount(self.text_at[places], minlength=len(self._texts))

    def ngrams(self, longest: int, fewest: int) -> Iterator[tuple[Ints, csc_matrix]]:
        """For each length, those in `fewest` texts: their words, and counts [texts, n-grams]."""
        places = np.flatnonzero(self.words != _END)
        codes = np.zeros(len(places), dtype=np.int64)
        for length in range(1, longest + 1):
            going = (last := self.words[places + length - 1]) != _END
            places, codes = places[going], (codes * (len(self.ids) + 1) + last)[going]
            _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
            cells, shape = (self.text_at[places], codes), (len(self._texts), len(first))
            counts = csc_matrix((np.ones(len(places)), cells), shape)
            is_common = np.diff(counts.indptr) >= fewest
            starts = places[first[is_common]]
            yield self.words[starts[:, None] + np.arange(length)], counts[:, is_common]
            places, codes = places[is_common[codes]], codes[is_common[codes]]

    def commonest(self, places: Ints) -> int | None:
        """The word at most of these places, unless that is the end of a sentence."""
        return int(np.bincount(self.words[places]).argmax()) or None

    def quote(self, place: int, length: int) -> str:
        """As it was written."""
        text = self._texts[own := self.text_at[place]]
        start = place - self._starts[own] - 1
        found = list(islice(_WORD.finditer(text), start, start + length))
        return " ".join(text[found[0].start() : found[-1].end()].split())


def _plain(text: str) -> str:
    """With as many words as before."""
    return _POSSESSIVE.sub("", text.replace("’", "'").lower())
