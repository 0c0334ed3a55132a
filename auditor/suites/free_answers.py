"""Reads an answer that is not one of some options, and tells whether it is one that an item knows.

A known answer is given in the item's own spelling, so that grades can be compared as strings.
"""

import re
from collections.abc import Iterator

from auditor.records import Item
from auditor.sentences import sentence_spans
from auditor.suites.equivalence import equivalent, same, same_quantity, scale, wording
from auditor.suites.numbers import as_number, normalise, numeral
from auditor.suites.quantities import DENIAL, Quantity, quantity, stated

SPELLINGS = "answer_spellings"
"""In an item's data: by the normal form of its answer or target, all the ways to give it."""
_LEAD_IN = re.compile(r"(?i)^(?:the (?:final |correct )?answer is:?|it is|it['’]s) ")
_SET_OFF = re.compile(r"[.,;:] (?!or\b)| \((?!or\b)| (?:because|since)\b")
_AMBIGUOUS = re.compile(r"- [\d.]+|\d+,\d+")
"""A bullet or a minus sign; a decimal comma or a list."""
_MOST_OPENINGS = 12


def spellings_of(item: Item, answer: str | None) -> list[str]:
    """The usual one first."""
    return list(item.data.get(SPELLINGS, {}).get(answer) or [answer]) if answer else []


def spellings(item: Item) -> dict[str, str]:
    """Each accepted spelling, and whether it is of the item's `answer` or of its `target`."""
    found: dict[str, str] = {}
    for answer in filter(None, (item.answer, item.target)):
        for spelling in spellings_of(item, answer):
            found.setdefault(spelling, answer)
    return found


def namings(item: Item) -> list[str]:
    """How a chain may name the item's answer or target: by any alias, or without the unit."""
    found = []
    for spelling in spellings(item):
        found.append(spelling)
        if (own := quantity(spelling)) and own.unit:
            found.append(own.value)
            if own.unit.startswith("%") and (percent := as_number(own.value)):
                found.append(numeral(percent / 100))
    return found


def read_free(content: str, item: Item | None, is_formula: bool) -> str | None:
    """Of plain content, with no algebra. `is_formula` if it was boxed, so that 5! is not just 5."""
    known, content = spellings(item) if item else {}, _LEAD_IN.sub("", content)
    quantities = {own: known[text] for text in known if (own := quantity(text))}
    texts = {
        wording(text): answer for text, answer in reversed(known.items()) if not quantity(text)
    }
    for opening in _openings(content) if texts else ():
        if wording(opening) in texts:
            return texts[wording(opening)]
    spans = sentence_spans(content)
    sentence = content[: spans[0][1]] if spans else ""
    if not quantities:
        return normalise(sentence) or None
    are_numbers = not texts and all(own.is_number for own in quantities)
    if not is_formula and not any("!" in own.value for own in quantities):
        content = re.sub(r"!+(?= |$)", ".", content)
    found = stated(content, is_single=are_numbers) or stated(sentence, is_single=are_numbers)
    if found is None:
        return None if are_numbers else normalise(sentence) or None
    for reading in (found, *_restatements(found, content)):
        for own, answer in quantities.items():
            if same_quantity(own, reading):
                return answer
    is_doubtful = found.has_variables or _AMBIGUOUS.fullmatch(found.value)
    if are_numbers and is_doubtful and not is_formula:
        return None
    if any(scale(own, found) != 1 for own in quantities):
        return normalise(f"{found.value} {' '.join(found.unit.split()[:3])}")
    return normalise(found.value) or None


def settled(answer: str, item: Item) -> str | None:
    """The known answer that this one equals by algebra, or else itself. None if that is unknown."""
    if answer in (item.answer, item.target):
        return answer
    is_unknown = False
    for spelling, known in spellings(item).items():
        # What algebra can't add to was settled on reading, from more than is kept here.
        if same(spelling, answer):
            continue
        if verdict := equivalent(spelling, answer):
            return known
        is_unknown |= verdict is None
    return None if is_unknown else answer


def _openings(content: str) -> Iterator[str]:
    """The whole, then what is set off from the rest, longest first. Last, what follows an "is"."""
    yield content
    ends = [mark.start() for mark in _SET_OFF.finditer(content)][:_MOST_OPENINGS]
    yield from (content[:end] for end in reversed(ends))
    clause = content[: ends[0]] if ends else content
    if (verb := re.search(r" (?:is|was|are|were) ", clause)) and not DENIAL.search(clause):
        yield content[verb.end() :]
        yield clause[verb.end() :]


def _restatements(found: Quantity, content: str) -> Iterator[Quantity]:
    """The decimal in "1/3 ≈ 0.33", which is what a question may have asked for."""
    parts = re.split(r"≈|\\approx", content)
    if len(parts) == 2 and (rounded := stated(parts[1].strip())) and rounded != found:
        yield rounded
