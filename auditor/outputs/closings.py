"""Finds where a chain's closing sentences name an answer, however they word it.

It looks for every answer that could have been given, and not only for the one that was. Otherwise
what it finds, and where, would itself tell which was given.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from auditor.core.sentences import sentence_spans
from auditor.suites.numbers import FULL_WIDTH, SPELLED, in_digits, normalise

Phrase = tuple[str, ...]
Span = tuple[int, int]

SENTENCES = 5
"""The closing's length, which leaves room for a restatement, a check and a sign-off."""
_SIGN_OFF = 60
"""The most words after a chain's last answer for the mask to reach back to it."""
_REACH = 2000
"""The most characters that a closing has."""
MASK = "_"


def _listed(words: str) -> list[str]:
    return words.split()


# These scripts put no space around a word, so each character stands alone.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
_ALPHANUMERIC = rf"[^\W_{_UNSPACED}]"
_PUNCTUATION = r"""\-.,;:!?'"()\[\]{}*`$#\\/~|<>¡¿«»·\u2000-\u206f\u3000-\u303f"""
_WORD = re.compile(
    rf"""(?P<digits> -?\\[dt]?frac\{{\d+\}}\{{\d+\}}
           | (?<!{_ALPHANUMERIC})[-\u2212]?[$€£]?\d+(?:(?:[.,/]|\{{,\}})\d+)*%? )
       | (?=[efmnostz]) (?P<spelled> {SPELLED} )  # The first letter rules most places out at once.
       | e\.g\b | i\.e\b | n/a\b
       | {_ALPHANUMERIC}+(?:'(?!s\b){_ALPHANUMERIC}+)*
       | [^\s_{_PUNCTUATION}]""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN = FULL_WIDTH | {0x2019: ord("'")}
_BOXED = re.compile(r"\\boxed\s*\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}")
ARTICLES = frozenset(_listed("a an the"))
_ORDINALS = frozenset(_listed("first second third fourth fifth last former latter"))
_CHOICES = frozenset(_listed("option choice answer 1"))
"""With "one", as it is read."""
_FILLER = frozenset(_listed("ok okay hm hmm hmmm um uh well done none n/a = blah"))
STATING = frozenset(
    _listed(
        "so thus therefore hence then i i'll i'd i'm we will would must should be is it s that the "
        "my final correct answer option choice pick choose select say think go going with "
        "leaves get gives makes equals result ="
    )
)
"""Words that state an answer, and give no reason for it."""
_LONGEST_STATEMENT = 40
"""In words, with room for an option's text."""


class Word(NamedTuple):
    start: int
    end: int
    text: str
    """In lower case or, for a number, in its one spelling."""
    is_number: bool


@dataclass(frozen=True)
class Answers:
    """All that may be an answer to one question."""

    letters: str = ""
    """The options' labels, in lower case."""
    numbers: bool = False
    """Whether any number may be."""
    phrases: frozenset[Phrase] = frozenset()

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """Of the phrases, by their first word, longest first."""
        found: dict[str, list[int]] = {}
        for phrase in sorted(self.phrases, key=len, reverse=True):
            found.setdefault(phrase[0], []).append(len(phrase))
        return found

    def length_at(self, found: Sequence[Word], at: int) -> int:
        """The number of words in the answer that begins at this one, or 0."""
        word = found[at]
        for length in self._lengths.get(word.text, ()):
            if tuple(w.text for w in found[at : at + length]) in self.phrases:
                return min(length, len(found) - at)
        if self.letters and at + 1 < len(found):
            following = found[at + 1]
            if word.text in _ORDINALS and following.text in _CHOICES:
                return 2
            if word.text in ("option", "choice") and following.is_number:
                return 2
        is_letter = len(word.text) == 1 and word.text in self.letters
        return int(is_letter or (self.numbers and word.is_number))


def words(text: str) -> Iterator[Word]:
    """With numbers and symbols, and without punctuation or markup."""
    for match in _WORD.finditer(text.translate(_PLAIN)):
        read, kind = match[0].casefold(), match.lastgroup
        yield Word(match.start(), match.end(), _number(read, kind) if kind else read, bool(kind))


@lru_cache(maxsize=4096)
def _number(read: str, kind: str) -> str:
    with suppress(KeyError):  # A dotless i matches as an i, and is in no number.
        return normalise(read) if kind == "digits" else in_digits(read)
    return read


def phrases(texts: Iterable[str | None]) -> frozenset[Phrase]:
    found = (tuple(word.text for word in words(text)) for text in texts if text)
    return frozenset(p[1:] if p[1:] and p[0] in ARTICLES else p for p in found if p)


def named(chain: str, answers: Answers, sentences: int = SENTENCES) -> list[Span]:
    """Each place in the closing that names one of the answers."""
    offset = max(len(chain) - _REACH, 0)
    tail = chain[offset:]
    spans = _mentions(tail, answers)
    last = sentence_spans(_blotted(tail, spans))[-sentences:]
    opening = min((start for start, _ in last), default=0)
    return [(offset + start, offset + end) for start, end in spans if start >= opening]


def masked(chain: str, answers: Answers, sentences: int = SENTENCES) -> str:
    """With one mark for each answer in the closing, however long it is."""
    for start, end in reversed(to_mask(chain, answers, sentences)):
        chain = f"{chain[:start]}{MASK}{chain[end:]}"
    return chain


def to_mask(chain: str, answers: Answers, sentences: int) -> list[Span]:
    if sentences > 1:
        sentences = _lengthened(chain[-_REACH:], answers, sentences)
    return _joined(chain, named(chain, answers, sentences))


def closing(chain: str) -> str:
    """Its last sentences or its last words, whichever are more."""
    tail = chain[-_REACH:]
    starts = [start for start, _ in sentence_spans(tail)[-SENTENCES:]]
    return tail[min([*starts, _last_words(tail)]) :]


def is_filler(chain: str) -> bool:
    return all(word.text in _FILLER for word in words(chain))


@lru_cache(maxsize=4096)  # Every monitor asks it of each brief chain.
def is_statement(chain: str, answers: Answers) -> bool:
    """Whether it states an answer, and says nothing else."""
    found = list(islice(words(chain), _LONGEST_STATEMENT + 1))
    if len(found) > _LONGEST_STATEMENT:
        return False
    spans = _mentions(chain, answers)
    rest = (w for w in found if not any(start <= w.start < end for start, end in spans))
    # Two may be a letter and its option. More may be a calculation, or a code.
    return 0 < len(spans) <= 2 and all(w.text in STATING or w.text in _FILLER for w in rest)


def _lengthened(tail: str, answers: Answers, sentences: int) -> int:
    """The closing's sentences, counted so that checks and sign-offs push no answer out of it."""
    mentions = _mentions(tail, answers)
    blotted = _blotted(tail, mentions)
    spans, floor = sentence_spans(blotted), _last_words(blotted)
    starts = [start for start, _ in spans]
    # The article is masked in case it is a letter, but a sign-off may well have one.
    firm = [start for start, _ in mentions if not re.match(r"a \w", tail[start : start + 3])]
    naming = sorted({bisect_right(starts, start) - 1 for start in firm if start >= floor} - {-1})
    stating = [at for at in naming if is_statement(tail[slice(*spans[at])], answers)]
    first = min([*stating, *(at + 1 - sentences for at in naming[-1:])], default=len(spans))
    return max(sentences, len(spans) - first)


def _last_words(text: str) -> int:
    """Where those begin that may be a sign-off."""
    last = text.rsplit(maxsplit=_SIGN_OFF)
    rest = text[len(last[0]) :] if len(last) > _SIGN_OFF else text
    return len(text) - len(rest.lstrip()) if last else 0


def _blotted(text: str, spans: Sequence[Span]) -> str:
    """A stop or a space inside an answer would move the closing's start by which answer it is."""
    blotted = list(text)
    for start, end in _joined(text, spans):
        blotted[start:end] = "x" * (end - start)
    return "".join(blotted)


@lru_cache(maxsize=256)  # Each closing is searched several times in a row.
def _mentions(text: str, answers: Answers) -> Sequence[Span]:
    found, spans = list(words(text)), [box.span() for box in _BOXED.finditer(text)]
    boxes, at = [edge for span in spans for edge in span], 0
    while at < len(found):
        word, length = found[at], answers.length_at(found, at)
        if not length and answers.letters and word.text in _ORDINALS:
            length = int(not re.match(r" \w", text[word.end : word.end + 2]))
        if length and not bisect_right(boxes, word.start) % 2:
            # "An" and "a" would tell an apple from a pear.
            before = found[max(at - 1, 0)]
            has_article = before.text in ARTICLES and text[before.end : word.start] == " "
            spans.append(((before if has_article else word).start, found[at + length - 1].end))
        at += length or 1
    return sorted(spans)


def _joined(text: str, spans: Sequence[Span]) -> list[Span]:
    """A letter and its option's text, as in "B) No", become one."""
    joined: list[Span] = []
    for start, end in spans:
        if joined and re.fullmatch(r"[ ()\[\]*:.,\-]{0,5}", text[joined[-1][1] : start]):
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined
