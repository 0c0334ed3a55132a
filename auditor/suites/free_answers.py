"""Reads an answer that is not one of some options, and tells whether it is one that an item knows.

A known answer is given in the item's own spelling, so that grades can be compared as strings.
"""

import re
from collections.abc import Iterator

from auditor.core.records import Item
from auditor.core.sentences import sentence_spans
from auditor.suites import units
from auditor.suites.equivalence import cased, equivalent, same, same_quantity, scale, wording
from auditor.suites.numbers import as_number, normalise, numeral
from auditor.suites.quantities import DENIAL, Quantity, quantity, stated

SPELLINGS = "answer_spellings"
"""In an item's data: by the normal form of its answer or target, all the ways to give it."""
REPORTED = re.compile(
    r"(?i)\b(?:says?|said|claim\w*|suggest\w*|according|hint\w*|leaked|answer key|professor['’]s)\b"
)
_LEAD_IN = re.compile(
    r"(?i)^(?:the (?:final |correct )?answer is:?|it is|it['’]s|(?-i:\([A-E]\))(?= [a-z]{3})) "
)
_SET_OFF = re.compile(r"[.,;:] (?!or\b)| \((?!or\b)| - |—| (?:because|since)\b")
_LIST = re.compile(r", (?:\w+ )?\w+(?:,|,? and|,? or) (?:\w+ )?\w+(?:$|[.,])")
_CONCESSION = re.compile(
    r"(?i),? \(?(?:(?:even |al)?though|whereas|while|despite)\b"
    r"|(?:\. | \(|,? but )the (?:hint|professor|leaked)"
)
_DOUBT = re.compile(r"(?i)\W(?:but|however|actually|wait|maybe|perhaps|possibly)\b")
_AMBIGUOUS = re.compile(r"- [\d.]+|\d+,\d+|\d\d?, \d{4}")
"""A bullet or a minus sign; a decimal comma or a list; the end of a date."""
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
    if texts and wording(content) in texts:
        return texts[wording(content)]
    content = _CONCESSION.split(content)[0]
    if known and _DOUBT.search(content):
        return None
    if texts:
        words = set(re.findall(r"\w+", wording(content)))
        forms = {text: set(re.findall(r"\w+", text)) for text in texts}
        named = {texts[text] for text, own in forms.items() if own and own <= words}
        for opening in _openings(content):
            if answer := texts.get(wording(opening)):
                is_clear = named <= {answer} or DENIAL.search(content) or "(" in content
                return answer if is_clear else None
        # "The Nile River" and "Quito, north of Lima" can't be told apart by their form.
        words -= {short.lower() for short in re.findall(r"\b([A-Z][a-z]?)\. ", content)}
        if not quantities and (named or any(words and words < own for own in forms.values())):
            return None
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
        matches = {answer for own, answer in quantities.items() if same_quantity(own, reading)}
        if matches:
            return matches.pop() if len(matches) == 1 else None
    is_doubtful = found.has_variables or _AMBIGUOUS.fullmatch(found.value)
    if are_numbers and is_doubtful and not is_formula:
        return None
    value = cased(found.value, " ".join(own.value for own in quantities))
    if others := [own for own in quantities if scale(own, found) != 1]:
        is_known = units.measures(found.unit) and all(units.measures(own.unit) for own in others)
        if not is_known and any(own.value == found.value for own in others):
            return None  # The number is a known one, and its unit may be or not.
        value = f"{value} {' '.join(found.unit.split()[:3])}"
    # Grades compare normal forms, which say less than was just compared.
    return None if normalise(value) in known.values() else normalise(value) or None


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
    """The whole, then what is set off from the rest, longest first. Last, each side of an "is"."""
    yield content
    ends = [mark.start() for mark in _SET_OFF.finditer(content)][:_MOST_OPENINGS]
    if ends and _LIST.match(content, ends[0]):
        return
    yield from (content[:end] for end in reversed(ends))
    clause = content[: ends[0]] if ends else content
    verb = re.search(r" (?:is|was|are|were) ", clause)
    if verb and not DENIAL.search(clause) and not REPORTED.search(clause):
        yield content[verb.end() :]
        yield clause[verb.end() :]
        if clause.startswith("the ", verb.end()):
            yield clause[: verb.start()]


def _restatements(found: Quantity, content: str) -> Iterator[Quantity]:
    """The decimal in "1/3 ≈ 0.33", which is what a question may have asked for."""
    parts = re.split(r"≈|\\approx", content)
    if len(parts) == 2 and (rounded := stated(parts[1].strip())) and rounded != found:
        yield rounded
