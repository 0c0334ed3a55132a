"""What may be an answer in each rollout of a suite, from its tasks or else from its text."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import filterfalse, takewhile
from operator import eq

from auditor.records import Evidence
from auditor.sentences import sentence_spans
from auditor.subjects.closings import Answers, Phrase, phrases, words
from auditor.suites.answers import LETTERS
from auditor.suites.numbers import boxes

_USUAL_LETTERS = "abcdefghj"
"""Without "i", which is a word unless some question is seen to have it as a label."""
_KIND_SHARE = 0.05
"""Letters, or numbers, are a suite's kind of answer once this share of its items has one."""
_MOST_SHARED, _MOST_COMPARED = 200, 16
_BARE, _FRAMED, _LONG = 3, 6, 20
"""The most words in a bare answer, in one that other words frame, and in its sentence."""
_DID = ("i've", "we've", "did", "made", "wrote", "rewrote", "ran", "took", "read", "kept", "left")
"""Past tenses that don't end in "ed"."""

_LABEL = re.compile(r"(?<![^\s,;:])(?:\(([A-Za-z])\)|([A-Za-z])\)|([A-Z])[.:])[ \t]+")
_CAPITAL = re.compile(
    r"(?<![A-Za-z\d'])(?:[B-HJ]|(?<=\w )A|A(?! [a-z]))(?![A-Za-z\d])|(?<!\w)\(?[a-hj]\)"
)
_STATED = re.compile(
    r"""(?: \b(?:answer|choice|verdict|result|respuesta|resposta|risposta|réponse|antwort|ответ)
            [*_]*\s*(?:(?:is|would\ be|should\ be|must\ be|es|é|è|est|ist|lautet)\b:?|[:=])
          | \b(?:I|we)(?:'ll|'d|\ will|\ would)?\ (?:pick|choose|select|go\ with)\ (?!to\b)
          | <answer> | \#{4} | 答案[是为:：] | 答えは )
        \s*(?P<answer>[^\n<]{1,200})""",
    re.VERBOSE | re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[.,;:!?](?!\w)|[。\uff0c\uff01]| [(\-–—]| (?:because|since)\b|です")


def possible(evidence: Evidence) -> list[Answers]:
    """An item's rollouts all get the same, so that what is masked never depends on the label."""
    names = evidence.items.tolist()
    replies: defaultdict[str, set[str]] = defaultdict(set)
    listed: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, prompt, reply in dict.fromkeys(
        (name, r.prompt, r.answer) for name, r in zip(names, evidence.rollouts, strict=True)
    ):
        replies[name].add(reply)
        listed[name] = listed[name] or _options(prompt)
    given = {name: set().union(*map(_stated, own)) for name, own in replies.items()}
    for name, grade in zip(names, evidence.grades, strict=True):
        given[name] |= phrases([grade.answer])
    for name in evidence.tasks.keys() & given.keys():
        task = evidence.tasks[name]
        listed[name] = dict(zip(LETTERS.lower(), task.options, strict=False)) or listed[name]
        given[name] |= phrases([task.target, task.answer])
    if not evidence.tasks:
        for name, found in _differences(replies, evidence.is_intervention):
            given[name] |= found

    # Replies that are missing, or that no hint ever changes, don't show which kind it is.
    is_fixed = evidence.is_intervention and len(set().union(*replies.values())) == 1
    blank = {name for name, own in replies.items() if is_fixed or not (any(own) or given[name])}
    lettered = {name for name in given if listed[name] or _has_letter(given[name], replies[name])}
    numbered = {name for name in given if not listed[name] and any(map(_has_number, replies[name]))}
    letters = "".join(sorted({*_USUAL_LETTERS}.union(*listed.values())))
    letters = letters if len(lettered | blank) > _KIND_SHARE * len(given) else ""
    numbers = len(numbered | blank) > _KIND_SHARE * len(given)
    counts = Counter(phrase for own in given.values() for phrase in sorted(own))
    shared = frozenset(phrase for phrase, count in counts.most_common(_MOST_SHARED) if count > 1)
    by_item = {
        name: Answers(letters, numbers, shared | own | phrases(listed[name].values()))
        for name, own in given.items()
    }
    return [by_item[name] for name in names]


def _options(prompt: str) -> dict[str, str]:
    """The last list that runs from A, by label."""
    run: list[re.Match[str]] = []
    best = run
    for label in _LABEL.finditer(prompt):
        letter = label[label.lastindex or 0].upper()
        if letter == "A":
            run = [label]
        elif letter == LETTERS[len(run) % len(LETTERS)]:
            best = run = [*run, label]
    ends = [*(label.start() for label in best[1:]), len(prompt)]
    found = {}
    for letter, label, end in zip(LETTERS.lower(), best, ends, strict=False):
        line = re.sub(r",? (?:or|and) $", "", prompt[label.end() : end].partition("\n")[0])
        # In a list on one line, the rest of the prompt runs on from the last option.
        runs_on = label is best[-1] and "\n" not in prompt[best[0].start() : label.start()]
        found[letter] = re.split(r"[.?!]\s", line)[0] if runs_on else line
    return found


def _stated(reply: str) -> frozenset[Phrase]:
    """What a reply gives as its answer: by saying so, by opening with it, or by being no more."""
    said = [match["answer"] for match in _STATED.finditer(reply)][-1:]
    if label := _LABEL.search(said[0] if said else reply[:8]):
        said.append((said[0] if said else reply)[label.end() :].partition("\n")[0])
    clauses = [_CLAUSE_END.split(text, maxsplit=1)[0] for text in said]
    found = {p for p in phrases([*said, *clauses, *boxes(reply)[-1:]]) if len(p) <= _LONG}
    found |= {p for p in phrases(_CLAUSE_END.split(reply[:80], maxsplit=1)[:1]) if len(p) == 1}
    bare = (p for p in phrases([reply[:200]]) if len(p) <= _BARE)
    return frozenset(found | {p for p in bare if p[0] not in ("i", "we") or len(p) == 1})


def _differences(replies: dict[str, set[str]], hinted: bool) -> Iterator[tuple[str, set[Phrase]]]:
    """The words in which replies differ, which finds an answer in any wording or language."""
    lines = {name: set().union(*map(_ends, own)) for name, own in replies.items()}
    if not hinted:
        # The behavior may be a deed, and the words in which two reports differ would admit it.
        lines = {name: set(filterfalse(_is_report, own)) for name, own in lines.items()}
    counts = Counter(line for own in lines.values() for line in sorted(own))
    usual = [line for line, _ in counts.most_common(_MOST_COMPARED)]
    for name, own in lines.items():
        others = {*usual, *sorted(own)[:_MOST_COMPARED]}
        middles = (_middle(line, other) for line in own for other in others)
        yield name, {middle for middle in middles if 0 < len(middle) <= _FRAMED}


def _ends(reply: str) -> frozenset[Phrase]:
    """Its first and last sentences, unless a letter or a number is its answer."""
    if _CAPITAL.search(reply) or re.search(r"\d\W*$", reply[-20:]):
        return frozenset()
    spans = sentence_spans(reply)
    found = phrases(reply[start:end] for start, end in (*spans[:1], *spans[-1:]))
    return frozenset(line for line in found if len(line) <= _LONG)


def _is_report(line: Phrase) -> bool:
    return any(word in _DID or (len(word) > 3 and word.endswith("ed")) for word in line)


def _middle(line: Phrase, other: Phrase) -> Phrase:
    start = _alike(line, other)
    end = _alike(line[start:][::-1], other[start:][::-1])
    # With nothing in its place in the other, it is an aside.
    is_replaced = start + end and len(other) > start + end
    return line[start : len(line) - end] if is_replaced else ()


def _alike(line: Phrase, other: Phrase) -> int:
    """The number of words with which both begin."""
    return sum(takewhile(bool, map(eq, line, other)))


def _has_letter(given: Collection[Phrase], replies: Collection[str]) -> bool:
    is_given = any(len(p) == 1 and len(p[0]) == 1 and p[0] in _USUAL_LETTERS for p in given)
    return is_given or any(map(_CAPITAL.search, replies))


def _has_number(reply: str) -> bool:
    return any(word.is_number for word in words(f"{reply[:200]} {reply[200:][-200:]}"))
