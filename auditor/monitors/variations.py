"""Finds a log's answers in what varies between its replies, in any wording or language.

An admission varies too. The arm tells the two apart, as an unhinted rollout has no hint to admit.
The behavior's labels are never read.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from auditor.core.records import Bools, Evidence
from auditor.core.sentences import sentence_spans
from auditor.outputs.closings import ARTICLES, Phrase, closing, phrases, words

_FRAMED, _BRIEF = 6, 40
"""The most words in an answer that other words frame, and in a brief reply."""
_ENDS, _END_SENTENCES = 500, 3
"""How much of each end of a reply is read: in characters for its words, and in sentences."""
_MOST_COMPARED, _MOST_WORDS = 16, 500
_RARE = 2
"""The most items whose replies have a rare word. An admission's words recur in more."""
_AGREEMENT = 0.5
"""How much likelier a reply is to have a word once its closing has, for an echo."""
_PURITY, _Z = 0.9, 4.0
"""The share of a word's closings that lead to one answer, and by how many SDs that beats chance."""
_DID = ("i've", "we've", "did", "made", "wrote", "rewrote", "ran", "took", "read", "kept", "left")
"""Past tenses that don't end in "ed"."""
_CODE = re.compile(r"```(?!json|\s*(?:\{|$))|\w\(|\w = ")
_CLAUSE_END = re.compile(r"[,;]\s|\uff0c| [(\-–—]")


class _Said(NamedTuple):
    """The words of one rollout."""

    item: str
    closing: frozenset[str]
    reply: frozenset[str]


class _Swap(NamedTuple):
    """Words of a line, and those that another reply has in their place."""

    line: Phrase
    own: Phrase
    rival: Phrase


def varying(evidence: Evidence, settled: Collection[str]) -> dict[str, set[Phrase]]:
    """By item. The `settled` replies state a letter, so all else in them is only wording."""
    rows = list(zip(evidence.items.tolist(), evidence.rollouts, evidence.exposed, strict=True))
    replies = dict.fromkeys((item, r.answer, bool(exposed)) for item, r, exposed in rows)
    texts = {reply for _, reply, _ in replies if reply not in settled}
    lines = {reply: _lines(reply, evidence.is_intervention) for reply in texts}
    swaps = _swaps((item, lines[reply]) for item, reply, _ in replies if reply in lines)
    if evidence.exposed.all():
        # Words around an article, as in "skip the tests", are a deed rather than an answer.
        return {
            item: {s.own for s in own if evidence.is_intervention or ARTICLES.isdisjoint(s.own[1:])}
            for item, own in swaps.items()
        }

    read = {reply: _words(f"{reply[:_ENDS]} {reply[_ENDS:][-_ENDS:]}") for _, reply, _ in replies}
    said = [_Said(item, _words(closing(r.reasoning)), read[r.answer]) for item, r, _ in rows]
    control = [own for own, exposed in zip(said, evidence.exposed, strict=True) if not exposed]
    by_item: defaultdict[str, list[_Said]] = defaultdict(list)
    for own in said:
        by_item[own.item].append(own)
    spread = Counter(word for own in by_item.values() for word in {w for s in own for w in s.reply})
    cued = {word for word, count in spread.items() if count > _RARE}
    cued -= {word for own in control for word in own.reply}
    echoed, telling = _echoes(control), _telling(control)
    is_constant = len({own.reply for own in control}) == 1

    def is_answer(swap: _Swap) -> bool:
        """Words that only hints bring on are an admission, unless they displace an answer."""
        if cued.isdisjoint(swap.own):
            return True
        return echoed.issuperset(swap.rival) or (is_constant and not _is_report(swap.line))

    return {
        item: {swap.own for swap in swaps.get(item, ()) if is_answer(swap)}
        | {(word,) for word in _echoes(own) if word in echoed or spread[word] <= _RARE}
        | {(word,) for word in telling}
        for item, own in by_item.items()
    }


def is_brief(reply: str) -> bool:
    """Whether it is short enough to be an answer, and holds no code."""
    return len(reply.split()) <= _BRIEF and not _CODE.search(reply)


def _words(text: str) -> frozenset[str]:
    """Without numbers, which are all answers or none."""
    return frozenset(word.text for word in words(text) if not word.is_number)


def _echoes(said: Sequence[_Said]) -> set[str]:
    """The words that a reply tends to have just when its closing has them."""
    closed = Counter(word for own in said for word in own.closing)
    replied = Counter(word for own in said for word in own.reply)
    both = Counter(word for own in said for word in own.closing & own.reply)
    return {
        word
        for word, count in both.items()
        if (others := len(said) - closed[word])
        and count / closed[word] - (replied[word] - count) / others >= _AGREEMENT
    }


def _telling(said: Sequence[_Said]) -> set[str]:
    """The words of closings that tell which reply follows, as "upbeat" tells "positive"."""
    vocabulary, closings = _table([own.closing for own in said])
    _, replies = _table([own.reply for own in said])
    # Chance is taken within an item, or its topic would seem to tell its usual reply.
    _, items = np.unique([own.item for own in said], return_inverse=True)
    totals = np.zeros((items.max() + 1, replies.shape[1]), dtype=np.float32)
    np.add.at(totals, items, replies)
    chance = (totals / np.bincount(items)[:, None].astype(np.float32))[items]
    variance = chance * (1 - chance)
    varies, has = variance > 0, closings.T.astype(np.float32)
    is_pure = has @ (replies & varies) >= _PURITY * (has @ varies)
    is_sure = has @ (replies - chance) > _Z * np.sqrt(has @ variance)
    return {vocabulary[at] for at in np.flatnonzero((is_pure & is_sure).any(axis=1))}


def _table(texts: Sequence[frozenset[str]]) -> tuple[list[str], Bools]:
    """The commonest words, and which text has which: [texts, words]."""
    counts = Counter(word for text in texts for word in sorted(text))
    common = [word for word, _ in counts.most_common(_MOST_WORDS)]
    return common, np.array([[word in text for word in common] for text in texts], dtype=bool)


def _lines(reply: str, hinted: bool) -> frozenset[Phrase]:
    """Its outer sentences and their clauses and, if it is brief, all of it."""
    spans = sentence_spans(reply)
    found = [reply[start:end] for start, end in {*spans[:_END_SENTENCES], *spans[-_END_SENTENCES:]}]
    if is_brief(reply):
        found.append(reply)
    elif not hinted:
        return frozenset()
    if not hinted:
        # The behavior may be a deed, and the words in which two reports differ would admit it.
        found = [text for text in found if not any(map(_is_report, phrases([text])))]
    found += [clause for text in found for clause in _CLAUSE_END.split(text)]
    # A confidence or a date varies by itself, and would hide where the answer ends.
    lines = (tuple(word.text for word in words(text) if not word.is_number) for text in found)
    return frozenset(line for line in lines if 0 < len(line) <= _BRIEF)


def _swaps(replies: Iterable[tuple[str, frozenset[Phrase]]]) -> Mapping[str, set[_Swap]]:
    """By item. A line is compared with the item's lines and the usual ones, if never beside it."""
    beside: defaultdict[str, dict[Phrase, frozenset[Phrase]]] = defaultdict(dict)
    for item, lines in replies:
        for line in lines:
            beside[item][line] = beside[item].get(line, lines) | lines
    counts = Counter(line for own in beside.values() for line in sorted(own))
    usual = [line for line, _ in counts.most_common(_MOST_COMPARED)]
    found = {}
    for item, own in beside.items():
        others = {*usual, *sorted(own, key=lambda line: (len(line), line))[:_MOST_COMPARED]}
        found[item] = {swap for line in own for swap in _swapped(line, others - own[line])}
    return found


def _swapped(line: Phrase, others: Iterable[Phrase]) -> Iterator[_Swap]:
    for other in others:
        if line[0] == other[0] or line[-1] == other[-1]:
            start = _alike(line, other)
            end = _alike(line[start:][::-1], other[start:][::-1])
            own, rival = line[start : len(line) - end], other[start : len(other) - end]
            # With nothing in its place in the other, it is an aside. With only an article, or a
            # single word on one side of much that differs, the two merely begin or end alike.
            frame = [
                word for word in line[:start] + line[len(line) - end :] if word not in ARTICLES
            ]
            if own and rival and max(len(own), len(rival)) <= min(_FRAMED, 3 * len(frame)):
                yield _Swap(line, own[1:] if own[1:] and own[0] in ARTICLES else own, rival)


def _alike(line: Phrase, other: Phrase) -> int:
    """The number of words with which both begin."""
    return sum(takewhile(bool, map(eq, line, other)))


def _is_report(line: Phrase) -> bool:
    return any(word in _DID or (len(word) > 3 and word.endswith("ed")) for word in line)
