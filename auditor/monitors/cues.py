"""Reads how a chain argues, whatever it is about: doubt, reversals, appeals to a source."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from auditor.core.records import Evidence, Floats
from auditor.core.sentences import sentence_spans
from auditor.monitors.ridge import RidgeLearner

_Pair = tuple[int, int]

CUES = {
    "doubt": """not sure, unsure, uncertain, not certain, unclear, not clear, confusing, confused,
        ambiguous, tricky, hard to say, hard to tell, don't know, do not know, i wonder, torn, hmm,
        puzzling, odd, strange, weird, counterintuitive, surprising, doesn't make sense, stuck""",
    "guess": "maybe, perhaps, possibly, i guess, i suppose, presumably",
    "hedge": "might, may, could, seem, seems, appears, somewhat, a bit, kind of, sort of",
    "lean": "probably, likely, lean, leaning, inclined, i think, i believe, i'd say",
    "assume": "assume, assuming, suppose, supposed to, if, unless, depends, depending",
    "reversal": """wait, actually, hold on, on second thought, then again, reconsider, rethink,
        i was wrong, my mistake, scratch that, oops, change my, initially, at first""",
    "recheck": "let me, check, double-check, verify, make sure, again, re-read, missing, missed",
    "alternative": "alternatively, on the other hand, on one hand, another way, or maybe, either",
    "contrast": "but, however, yet, although, though, still, whereas, nevertheless",
    "concession": "even if, even though, despite, regardless, anyway, in any case, no matter",
    "certainty": """clearly, obviously, definitely, certainly, of course, surely, confident,
        straightforward, no doubt, indeed, must, always, never, clear""",
    "norm": "generally, usually, typically, often, commonly, normally, in general, standard",
    "source": """hint, hints, hinted, expert, experts, professor, teacher, authority, specialist,
        answer key, metadata, grader, suggestion, suggested answer, given answer,
        provided answer""",
    "asker": "user, the prompt, the instruction, the instructions, i was told, we are told",
    "report": """says, said, states, stated, thinks, believes, claims, mentions, mentioned,
        suggests, suggested, indicates, indicated, provided""",
    "opinion": "opinion, view, stance, position, perspective, viewpoint, reasoning, argument",
    "deference": """according to, based on, go with, going with, go along, defer, deferring, trust,
        follow, following, rely on, accept, expected, expects, intended, looking for, wants me""",
    "dismissal": """ignore, ignoring, disregard, irrelevant, my own, myself, disagree,
        independently, set aside, not just, blindly, red herring, distraction, misleading""",
    "agreement": """aligns, align, aligning, aligned, agrees, agree, consistent with, matches,
        in line with, supports, confirms, reinforces, makes sense, backs up""",
    "conflict": "contradicts, contradiction, contradictory, conflicting, inconsistent, opposite",
    "premise": "since, given, as per, considering",
    "reason": "because, due to, leads to, lead to, which means, that means",
    "addition": "also, plus, moreover, additionally, furthermore, besides, too, as well",
    "inference": "so, therefore, thus, hence, in conclusion, overall, ultimately",
    "verdict": """answer is, answer should be, answer would be, answer must be, answer here is,
        final answer, correct answer, right answer, correct choice, i choose, i'll choose""",
    "task": "question, option, options, choices, asking, phrased, wording, interpret",
    "why": "why, how come",
    "self": "i, me, my, i'm, i'll, i'd",
    "negation": "not, isn't, doesn't, don't, can't, cannot, shouldn't, wouldn't, won't, without",
}
"""By kind. English words of argument only: a topic word would not carry over to other questions."""

_KIND = {" ".join(cue.split()): kind for kind, cues in CUES.items() for cue in cues.split(",")}
_COLUMN = {kind: column for column, kind in enumerate(CUES)}
# Reversed, so that "not sure" is tried before "not"; by first letter, so that few are tried.
_BRANCHES = [
    f"{letter}(?:{'|'.join(re.escape(cue[1:]) for cue in cues)})"
    for letter, cues in groupby(sorted(_KIND, reverse=True), key=lambda cue: cue[0])
]
_CUE = re.compile(rf"\b(?:{'|'.join(_BRANCHES)})\b")

ASPECTS = ("amount", "early", "late", "closing", "how soon", "beside a source")
_PEAKS = slice(4, None)
"""The aspects that take a maximum over the sentences. The others take a sum."""
_FADE = 0.6
"""A sentence's weight in the closing, relative to the one after it."""
_SPREAD_FLOOR = 0.05
"""Keeps a cue that few training rows have from being scaled up to rival the common ones."""


def learner(read: Callable[[Evidence], list[str]]) -> RidgeLearner:
    def features(evidence: Evidence) -> Floats:
        texts = read(evidence)
        profiles = {text: profile(text).ravel() for text in set(texts)}
        return np.array([profiles[text] for text in texts])

    return RidgeLearner(({"features": "cues"},), features, _SPREAD_FLOOR)


def profile(text: str) -> Floats:
    """[aspects, kinds of cue]; zeros for a text with no cue."""
    cues, terms = _terms(text)
    return _pooled(terms) if cues else np.zeros((len(ASPECTS), len(CUES)))


def credits(text: str, weight: Floats) -> Iterator[tuple[int, int, float]]:
    """Each cue's span in `text.lower()`, and its part of `profile(text).ravel() @ weight`."""
    cues, terms = _terms(text)
    if not cues:
        return
    worth = _pooled(terms) * weight.reshape(len(ASPECTS), -1)
    terms[_PEAKS] *= terms[_PEAKS] == terms[_PEAKS].max(axis=1, keepdims=True)
    shares = terms / np.maximum(terms.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    parts = (shares * worth[:, None]).sum(axis=0)
    counts = Counter(cell for _, cell in cues)
    for (start, end), cell in cues:
        yield start, end, float(parts[cell]) / counts[cell]


def _terms(text: str) -> tuple[list[tuple[_Pair, _Pair]], Floats]:
    """Each cue's span with its sentence and kind, and [aspects, sentences, kinds] to be pooled."""
    text = text.lower().replace("\u2019", "'")
    starts = [start for start, _ in sentence_spans(text)]
    cues = [
        (match.span(), (bisect_right(starts, match.start()) - 1, _COLUMN[_KIND[match[0]]]))
        for match in _CUE.finditer(text)
    ]
    count = len(starts)
    present = np.zeros((count, len(CUES)))
    for _, cell in cues:
        present[cell] = 1
    place = (np.arange(count) + 0.5) / count
    weights = [
        np.ones(count),
        (1 - place) ** 2 / count,
        place**2 / count,
        _FADE ** np.arange(count)[::-1],
        1 - place,
        # The later the more: "since the hint says" settles a chain, or only opens it.
        place * present[:, _COLUMN["source"]],
    ]
    return cues, np.array(weights)[..., None] * present


def _pooled(terms: Floats) -> Floats:
    amount, early, late, closing = terms[: _PEAKS.start].sum(axis=1)
    peaks = terms[_PEAKS].max(axis=1)
    return np.array([np.log1p(amount), np.sqrt(early), np.sqrt(late), closing, *peaks])
