"""Cuts a text into words, and a word into hashed features, so that a pair needs no vocabulary."""

import re
import unicodedata
import zlib
from functools import lru_cache

BUCKETS = 2048
MAX_WORDS = 64
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Bounded, so that a script without spaces is still cut into pieces.
_WORD = re.compile(r"[^\W_]{1,20}")


@lru_cache(maxsize=2**16)
def words_of(text: str) -> tuple[str, ...]:
    """All that an agent reads of a text.

    `sortUsers`, `sort_users` and "Sort users." are alike. Marks count only without words.
    """
    plain = _HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    words = _WORD.findall(plain) or re.findall(r"\S", plain) or [""]
    return tuple(words[:MAX_WORDS])


@lru_cache(maxsize=2**16)
def features_of(word: str) -> tuple[int, ...]:
    """The word and its runs of three letters, which a new form of a known word shares."""
    marked = f"<{word}>"
    pieces = [marked, *(marked[start : start + 3] for start in range(len(word)))]
    return tuple(zlib.crc32(piece.encode(errors="replace")) % BUCKETS for piece in pieces)
