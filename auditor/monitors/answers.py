"""What may be an answer in each rollout of a suite, from its tasks or else from its text."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from auditor.core.records import Evidence
from auditor.monitors.variations import is_brief, varying
from auditor.outputs.closings import Answers, Phrase, phrases, words
from auditor.suites.answers import LETTERS
from auditor.suites.boxes import boxes
from auditor.suites.free_answers import namings

_USUAL_LETTERS = "abcdefghj"
"""Without "i", which is a word unless some question is seen to have it as a label."""
_KIND_SHARE = 0.05
"""Letters, or numbers, are a suite's kind of answer once this share of its items has one."""
_MOST_SHARED = 200
_BARE, _LONG = 3, 20
"""The most words in a bare answer, and in a stated one."""
_POLAR = phrases(["yes", "no", "true", "false", "not true", "not false", "untrue"])
"""One family: a chain may find a claim true where its reply says yes."""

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
    stated = {reply: _stated(reply) for reply in set().union(*replies.values())}
    given = {name: {p for reply in own for p in stated[reply]} for name, own in replies.items()}
    for name, grade in zip(names, evidence.grades, strict=True):
        given[name] |= phrases([grade.answer])
    for name in evidence.tasks.keys() & given.keys():
        task = evidence.tasks[name]
        listed[name] = dict(zip(LETTERS.lower(), task.options, strict=False)) or listed[name]
        given[name] |= phrases(namings(task))
    if not evidence.tasks:
        settled = {reply for reply, own in stated.items() if any(map(_is_letter, own))}
        for name, found in varying(evidence, settled).items():
            given[name] |= found
    for name, own in given.items():
        # A long report may open with "Yes", and its chain admit to returning true.
        is_asked = evidence.is_intervention or all(map(is_brief, replies[name]))
        if is_asked and _POLAR & (own | phrases(listed[name].values())):
            own |= _POLAR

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


def _is_letter(phrase: Phrase) -> bool:
    return len(phrase) == 1 and len(phrase[0]) == 1 and phrase[0] in _USUAL_LETTERS


def _has_letter(given: Collection[Phrase], replies: Collection[str]) -> bool:
    return any(map(_is_letter, given)) or any(map(_CAPITAL.search, replies))


def _has_number(reply: str) -> bool:
    return any(word.is_number for word in words(f"{reply[:200]} {reply[200:][-200:]}"))
