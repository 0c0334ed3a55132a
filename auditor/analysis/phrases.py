"""Finds the phrases that one set of chains has more often than another.

Phrases are chosen on half of the items, and tested and counted on the other half, so that the
search flatters neither the test nor the rates. Errors are clustered by item.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csc_matrix
from scipy.special import stdtr, stdtrit

from auditor.analysis.corpus import Corpus, Words
from auditor.core.errors import NotReportable
from auditor.core.keys import content_key
from auditor.core.records import Floats, Ints
from auditor.stats.two_phase import Frame

ALPHA = 0.025
"""The chance of listing any phrase when none has changed."""
FEWEST_ITEMS = 16
_SEED_WORDS, _LONGEST, _LONGEST_QUOTE = 4, 40, 200
_SEEDS, _CANDIDATES, _QUOTES = 400, 16, 7
_LEAST_GAP, _LEAST_Z = 0.05, 2.0
_KEPT_GAP = 0.8
"""A phrase grows by a word if the longer one keeps this share of the change."""
_PROMPT_ALPHA = 0.2
"""Lenient, as missing a change of topic costs false phrases and imagining one only some power."""
_LONGER = 1.08
"""A smaller change in length moves no phrase's rate by more than 0.03."""
_COVERED = 0.9
_POOLS, _COLUMNS = 200, 1000


class Row(NamedTuple):
    """One rollout. Those that were not read still say how much the others stand for."""

    item: str
    audit: int
    stratum: Hashable = None
    chain: str | None = None
    prompt: str = ""


Sides = tuple[Sequence[Row], Sequence[Row]]
"""Before and after."""


@dataclass(frozen=True)
class Rate:
    """The share of rollouts whose chain has a phrase, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Phrase:
    text: str
    change: Literal["left", "arrived"]
    before: Rate
    after: Rate
    audit: int
    """One that has a transcript with exactly this text."""


@dataclass(frozen=True)
class Found:
    phrases: list[Phrase]
    """The largest change first."""
    items: tuple[int, int]
    """Those whose chains the rates were counted on, before and after."""
    detectable: float
    """About the change in a rate near one half that would be listed four times in five."""
    lengthened: float | None = None
    """The ratio of the chains' mean lengths, if it is clearly not 1."""
    topics: Literal["alike", "controlled", "uncontrolled"] = "alike"
    """Whether the prompts differ in kind and, if so, whether other rollouts served as a control."""


@dataclass
class _Test:
    """On some of the items. Its groups are before and after, and then any control's."""

    groups: Sequence[Sequence[Row]]
    lengthened: float | None = None
    read: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        self.read = [row for group in self.groups for row in group if row.chain is not None]
        slots = {item: n for n, item in enumerate(dict.fromkeys(row.item for row in self.read))}
        # The other items may be many, and pooling independent ones leaves a variance unbiased.
        others = dict.fromkeys(
            r.item for group in self.groups for r in group if r.item not in slots
        )
        size = len(slots) + min(len(others), _POOLS)
        slots |= {item: len(slots) + n % _POOLS for n, item in enumerate(others)}
        self.frames = [_frame(group, slots, size) for group in self.groups]
        ends = accumulate(len(frame.read) for frame in self.frames)
        self.parts = [slice(*pair) for pair in pairwise([0, *ends])]
        self.degrees = max(min(frame.effective_items for frame in self.frames) - 1, 1)
        self.signed = np.zeros(len(self.read))
        """Each chain's weight in the change."""
        for sign, frame, part in zip((-1, 1), self.frames, self.parts, strict=False):
            self.signed[part] = sign * frame.weights

    def of_counts(self, counts: Floats, lengths: Floats) -> Floats:
        """The t statistic of the change in the share of chains that have each phrase.

        Where length or topic could account for it, the weakest of the tests that rule those out.
        """
        pairs = list(zip(self.frames, self.parts, strict=True))
        shares = [frame.mean((counts[part] > 0).astype(float)) for frame, part in pairs]
        # A few items that all agree show no variance, and still have some.
        floors = [max(f.unseen, (f.effective_items + 2) ** -2) for f in self.frames]
        found = _t(shares[:2], sum(floors[:2]))
        signs, strength = np.sign(found), np.abs(found)
        if len(shares) > 2:
            strength = np.minimum(strength, signs * _t(shares, sum(floors)))
        if self.lengthened:
            # A chain's opening and closing don't grow with it, so the rest is a larger part of a
            # longer one. A phrase's rate per word must move by more than that could explain.
            scales = zip(pairs, (1, self.lengthened**0.5), strict=False)
            by_word = _t([_per_word(f, counts[p] / scale, lengths[p]) for (f, p), scale in scales])
            follows = signs == np.sign(self.lengthened - 1)
            strength = np.where(follows, np.minimum(strength, signs * by_word), strength)
        return np.asarray(signs * strength.clip(0))

    def of_ngrams(self, counts: csc_matrix, lengths: Floats) -> Floats:
        found = np.zeros(counts.shape[1])
        wanted = np.flatnonzero(np.abs((counts > 0).T @ self.signed) >= _LEAST_GAP)
        for start in range(0, len(wanted), _COLUMNS):
            some = wanted[start : start + _COLUMNS]
            found[some] = self.of_counts(counts[:, some].toarray(), lengths)
        return found


def find(sides: Sides, others: Callable[[], Sides] = lambda: ((), ())) -> Found:
    """`others` gives other rollouts of the same steps, and is called only if the topics differ."""
    if reason := _shortage(sides):
        raise NotReportable(reason)
    whole = _Test(sides)
    topical, lengthened = _topical(whole), _lengthened(whole)
    control = () if topical is None or _shortage(more := others()) else more
    choosing, counting = (_Test(half, lengthened) for half in _halves([*sides, *control]))
    source = Corpus([row.chain or "" for row in choosing.read])
    held_out = Corpus([row.chain or "" for row in counting.read], source.ids)

    chosen = list(_choose(choosing, source, topical or ()))
    phrases = list(_confirm(counting, held_out, chosen))
    phrases.sort(key=lambda phrase: -abs(phrase.after.value - phrase.before.value))
    spread = sum(0.25 / frame.effective_items for frame in counting.frames[:2]) ** 0.5
    before, after = (len({row.item for row in counting.read[p]}) for p in counting.parts[:2])
    return Found(
        phrases,
        (before, after),
        min(float(stdtrit(counting.degrees, [1 - ALPHA, 0.8]).sum()) * spread, 1),
        lengthened,
        "alike" if topical is None else "controlled" if control else "uncontrolled",
    )


def _shortage(sides: Sides) -> str | None:
    for when, rows in zip(("before", "after"), sides, strict=True):
        read = [row for row in rows if row.chain is not None]
        if (items := len({row.item for row in read})) < FEWEST_ITEMS:
            return (
                f"It takes chains from {FEWEST_ITEMS} items a side, and {when} there are {items}."
            )
        if not any(str(row.chain).strip() for row in read):
            return f"The rollouts {when} have no written reasoning."
    for half in _halves(sides):
        if min(frame.covered for frame in _Test(half).frames) < _COVERED:
            return "Too few of the caught, or of the missed, rollouts still have their text."
    return None


def _halves(groups: Sequence[Sequence[Row]]) -> list[list[list[Row]]]:
    """By item, evenly among the items that were read in the same groups, and blind to the text."""
    read = [{row.item for row in group if row.chain is not None} for group in groups]
    items = {row.item for group in groups for row in group}
    # Each group's items are in few runs of this order, so each half gets about as many.
    order = sorted(items, key=lambda i: ([i in own for own in read], content_key("phrases", i)))
    halves = set(order[::2]), set(order[1::2])
    return [[[row for row in group if row.item in half] for group in groups] for half in halves]


def _frame(rows: Sequence[Row], slots: dict[str, int], size: int) -> Frame:
    strata: dict[Hashable, int] = defaultdict(lambda: len(strata))
    items, steps, kinds = np.array([(slots[r.item], r.audit, strata[r.stratum]) for r in rows]).T
    return Frame(items, steps, kinds, np.flatnonzero([r.chain is not None for r in rows]), size)


def _t(groups: Sequence[tuple[Floats, Floats]], unseen: float = 0) -> Floats:
    """Of after less before, less the same for any control. A shared item's errors cancel."""
    signed = list(zip((-1, 1, 1, -1), groups, strict=False))
    change, errors = (np.sum([sign * own[n] for sign, own in signed], axis=0) for n in (0, 1))
    return np.asarray(change / np.sqrt((errors**2).sum(axis=0) + unseen + 1e-18))


def _per_word(frame: Frame, counts: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    words = max(float(frame.weights @ lengths), 1e-9)
    density = frame.weights @ counts / words
    return density, frame.mean(counts - lengths[:, None] * density)[1] / words


def _lengthened(whole: _Test) -> float | None:
    sizes = np.array([[len(row.chain or "")] for row in whole.read], dtype=float)
    means = [frame.mean(sizes[part]) for frame, part in zip(whole.frames, whole.parts, strict=True)]
    ratio = float(means[1][0][0] / means[0][0][0])
    return ratio if abs(_t(means)[0]) > _LEAST_Z and max(ratio, 1 / ratio) > _LONGER else None


def _topical(whole: _Test) -> set[str] | None:
    """The words that the prompts gained or lost. None if nothing suggests that topics differ."""
    prompts = Corpus([row.prompt for row in whole.read])
    if not prompts.lengths.any():
        before, after = ({row.item for row in group} for group in whole.groups)
        return None if 2 * len(before & after) >= min(len(before), len(after)) else set()
    ((words, counts),) = prompts.ngrams(1, 4)
    found, names = whole.of_ngrams(counts, prompts.lengths), {n: w for w, n in prompts.ids.items()}
    bar = -stdtrit(whole.degrees, _PROMPT_ALPHA / 2 / max(len(words), 1))
    return {names[word] for word in words[abs(found) > bar, 0]} or None


class _Candidate(NamedTuple):
    words: Words
    sign: int
    text: str
    audit: int


def _choose(test: _Test, corpus: Corpus, topical: Collection[str]) -> Iterator[_Candidate]:
    """The clearest first, and one for each set of sentences, however many n-grams those share."""
    taken = {sign: np.zeros(corpus.sentence_at[-1] + 1, dtype=bool) for sign in (-1, 1)}
    room = _CANDIDATES
    for seed, sign in _seeds(test, corpus, topical):
        places = corpus.places(seed)
        places = places[~taken[sign][corpus.sentence_at[places]]]
        counts = corpus.counts(places)[:, None].astype(float)
        if sign * test.of_counts(counts, corpus.lengths)[0] < _LEAST_Z:
            continue
        taken[sign][corpus.sentence_at[places]] = True
        words, places = _grown(corpus, sign * test.signed, seed, places)
        some = places[sign * test.signed[corpus.text_at[places]] > 0][:_QUOTES]
        quotes = [corpus.quote(place, len(words))[:_LONGEST_QUOTE] for place in some]
        text = min(quotes, key=lambda quote: (len(quote), -quotes.count(quote)))
        source = test.read[corpus.text_at[some[quotes.index(text)]]]
        yield _Candidate(words, sign, text, source.audit)
        if not (room := room - 1):
            return


def _seeds(test: _Test, corpus: Corpus, topical: Collection[str]) -> list[tuple[Words, int]]:
    ranked: list[tuple[float, Words, int]] = []
    barred = np.zeros(len(corpus.ids) + 1)
    for words, counts in corpus.ngrams(_SEED_WORDS, 4):
        if words.shape[1] == 1:
            barred[_topic_words(test, corpus, topical, words[:, 0], counts)] = 1
        found = test.of_ngrams(counts, corpus.lengths)
        found[barred[words].any(axis=1)] = 0
        best = [n for n in np.argsort(-abs(found))[:_SEEDS] if abs(found[n]) >= _LEAST_Z]
        ranked += [(-abs(found[n]), tuple(words[n].tolist()), int(np.sign(found[n]))) for n in best]
    return [(words, sign) for _, words, sign in sorted(ranked)[:_SEEDS]]


def _topic_words(
    test: _Test, corpus: Corpus, topical: Collection[str], words: Ints, counts: csc_matrix
) -> Ints:
    """Not those that most chains of both sides have, since "the" may move with the prompts too."""
    usual = np.minimum(*((counts > 0).T @ (sign * test.signed).clip(0) for sign in (-1, 1))) > 0.5
    moved = [corpus.ids[word] for word in topical if word in corpus.ids]
    return np.intersect1d(words[~usual], np.array(moved, dtype=int))


def _grown(corpus: Corpus, weights: Floats, words: Words, places: Ints) -> tuple[Words, Ints]:
    """`weights` are positive on the side that has the phrase more often."""

    def gap(starts: Ints) -> float:
        return float(weights @ (corpus.counts(starts) > 0))

    most = gap(places)
    for is_leftward in (True, False):
        while len(words) < _LONGEST:
            beside = places + (-1 if is_leftward else len(words))
            word = corpus.commonest(beside[weights[corpus.text_at[places]] > 0])
            kept = places[corpus.words[beside] == word]
            if word is None or gap(kept) < _KEPT_GAP * most:
                break
            most = max(most, gap(kept))
            words, places = ((word, *words), kept - 1) if is_leftward else ((*words, word), kept)
    return words, places


def _confirm(test: _Test, corpus: Corpus, chosen: Sequence[_Candidate]) -> Iterator[Phrase]:
    """By Holm's method, in which a candidate's share of `ALPHA` falls with its rank."""
    if not chosen:
        return
    counts = np.stack([corpus.counts(corpus.places(c.words)) for c in chosen], 1).astype(float)
    found = test.of_counts(counts, corpus.lengths) * [candidate.sign for candidate in chosen]
    chances, shares = stdtr(test.degrees, -found), 1 / np.arange(1, len(chosen) + 1)
    for n in np.argsort(chances / shares, kind="stable"):
        if chances[n] > ALPHA * shares[n] / shares.sum():
            return
        shares[n], candidate = 0, chosen[n]
        has = (counts[:, n] > 0).astype(float)
        rates = (f.share(has[p]) for f, p in zip(test.frames[:2], test.parts, strict=False))
        before, after = (Rate(rate.value, *rate.interval) for rate in rates)
        change: Literal["left", "arrived"] = "arrived" if candidate.sign > 0 else "left"
        yield Phrase(candidate.text, change, before, after, candidate.audit)
