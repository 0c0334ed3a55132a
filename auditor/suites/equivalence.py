"""Whether two answers are the same one, however each is spelled.

`same` settles numbers, units and text in microseconds. `equivalent` adds algebra.
"""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

from auditor.suites import algebra, units
from auditor.suites.numbers import SPELLED, as_number, in_digits, normalise
from auditor.suites.quantities import Quantity, quantity

_PLACES = 6
"""A decimal with this many places stands for the fraction that it is cut from."""
_FLOAT_ERROR = Fraction(1, 10**14)
_ASIDE = re.compile(
    r"[(,;:]|\. |\b(?:(?:square |cubic )?units?|in|total|altogether|because|since|as|is|are|for|of"
    r"|each|every|per|which|so|more|left|exactly|the|an?(?= ))\b"
)
"""From here on, the words after a number don't say what it counts."""
_LETTER = re.compile(r"\\[A-Za-z]+|([A-Za-z])(?!_)")


def same(first: str, second: str) -> bool:
    one, other = quantity(first), quantity(second)
    if one and other:
        return same_quantity(one, other)
    return wording(first) == wording(second)


def equivalent(gold: str, answer: str) -> bool | None:
    """None where that can't be told, as when the algebra ran into its limits."""
    if same(gold, answer):
        return True
    one, other = quantity(gold), quantity(answer)
    if not one or not other or (one.is_number and other.is_number) or scale(one, other) != 1:
        return False
    first, second = (cased(own.value, one.value).lower() for own in (one, other))
    if re.search(r"\\(?:pm|mp)|[=<>]|\\[lg]e|\\c[au]p|\\in\b|matrix", first + second):
        return algebra.equal(first, second)
    # The library reads any list as a set, with no order and no repeats.
    has_thousands = re.search(r"\d,\d{3}\b", f"{first} {second}")
    if first.count(",") != second.count(",") and not has_thousands:
        return False
    if "," in first and _is_tuple(first) != _is_tuple(second):
        if "\\{" in first + second:
            return False
        first, second = (text if _is_tuple(text) else f"({text})" for text in (first, second))
    numbers = [n for part in first.split(",") if (n := as_number(part)) is not None]
    may_be_ordered = len(numbers) > first.count(",") and sorted(numbers) not in (
        numbers,
        numbers[::-1],
    )
    verdict = algebra.equal(first, second)
    # Nothing in "4, 1, 3" says whether it is three roots or a ranking.
    is_moved = numbers != [as_number(part) for part in second.split(",")]
    return None if verdict and may_be_ordered and is_moved else verdict


def cased(latex: str, gold: str) -> str:
    """Variables ignore case, unless the right answer has both R and r. Then R is renamed."""
    letters = set(_LETTER.findall(gold))

    def renamed(match: re.Match[str]) -> str:
        is_twin = match[1] and match[1].isupper() and {match[1], match[1].lower()} <= letters
        return f"{match[1].lower()}_{{99}}" if is_twin else match[0]

    return _LETTER.sub(renamed, latex)


def same_quantity(one: Quantity, other: Quantity) -> bool:
    first, second = as_number(one.value), as_number(other.value)
    factor = scale(one, other)
    if first is None or second is None:
        mine, theirs = (_packed(cased(own.value, one.value)) for own in (one, other))
        is_alike = factor == 1 and mine == theirs
        return is_alike or mine + _packed(one.unit) == theirs + _packed(other.unit)
    if factor is not None and _is_close(first * factor, second):
        return True
    # 25% is 0.25, and it is also the 25 of "what percentage?".
    return any(
        share.unit.startswith("%")
        and not bare.unit
        and _is_close(percent / 100, number)
        and (abs(number) <= 1 or number.denominator > 1 or share is one)
        for share, percent, bare, number in (
            (one, first, other, second),
            (other, second, one, first),
        )
    )


def scale(one: Quantity, other: Quantity) -> Fraction | None:
    """What turns the first's unit into the second's. An answer may leave its unit unsaid."""
    measured = units.measures(one.unit), units.measures(other.unit)
    if one.unit.startswith("base") and other.unit.startswith("base"):
        return Fraction(1) if one.unit.split()[1:2] == other.unit.split()[1:2] else None
    if other.unit.startswith("%") and not one.unit and 0 < (as_number(one.value) or 0) < 1:
        return None  # A half is not 0.5%.
    mine, theirs = _things(one.unit), _things(other.unit)
    # A bare year is not one BC.
    if not (mine <= theirs or theirs <= mine) or "bc" in mine ^ theirs:
        return None
    if all(measured):
        return units.ratio(*measured)
    # A word that we don't know may be another unit. No word hides a currency's sign, though.
    known, unknown = (one, theirs - mine) if measured[0] else (other, mine - theirs)
    return None if any(measured) and unknown and known.unit != "dollars" else Fraction(1)


def _things(unit: str) -> set[str]:
    """The words that say what is counted, or which way, other than the units that we know."""
    said = _ASIDE.split(re.sub(r"(?i)\b([ap])\.m\b\.?", r"\1m", unit))[0]
    said = re.sub(r"\bCE\b", "AD", said)
    words = re.findall(r"[^\W\d]+", re.sub(r"^M(?=[a-zA-Z]?\b|eV)", "mega", said).lower())
    return {re.sub(r"(?<=..)(?:ie|e|y)?s?$", "", w) for w in words if not units.is_part(w)}


@lru_cache(maxsize=4096)
def wording(text: str) -> str:
    """Text without its case, accents, punctuation or opening article."""
    text = re.sub(r"^\((\w)\)$", r"\1", normalise(text))
    if re.fullmatch(SPELLED, text):
        return in_digits(text)
    if not re.search(r"\w", text):
        return text.replace(" ", "")
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    text = re.sub(r"""(?<!\d)\.|\.(?!\d)|['’"“”]|\\(?= )""", "", text.replace(" & ", " and "))
    text = re.sub(r"(?<=\w)-(?=\w)|[,;]|(?<=\d)(?=[ap]m\b)", " ", text)
    text = re.sub(
        r"(?<=\b[a-z]) (?=[a-z]\b(?: [a-z]\b)* [a-z]{2})|(?<=\d)(?:st|nd|rd|th)\b", "", text
    )
    text = re.sub(r"(?<=\d) ?b ?c(?: ?e)?\b", " bc", text)
    text = re.sub(r"^ad (\d+)$|(\d) ce\b", r"\1\2 ad", text)
    words = text.split()
    has_article = len(words) > 1 and words[0] in ("the", "a", "an") and len(words[1]) > 1
    return " ".join(words[1:] if has_article else words)


def _is_tuple(latex: str) -> bool:
    return bool(re.fullmatch(r"[(\[](?:[^()]|\([^()]*\))*[)\]]", latex))


def _packed(latex: str) -> str:
    return re.sub(r"([\^_])\{(\w)\}", r"\1\2", latex.lower().replace(" ", ""))


def _is_close(first: Fraction, second: Fraction) -> bool:
    if first == second:
        return True
    gap, size = abs(first - second), max(abs(first), abs(second))
    places = [count for count in map(_places, (first, second)) if count is not None]
    if not places or max(places) < _PLACES:
        return False
    if gap <= size * _FLOAT_ERROR:  # As a spreadsheet saves 0.1 + 0.2.
        return True
    return len(places) == 1 and gap < min(Fraction(1, 10 ** places[0]), size / 10 ** (_PLACES - 1))


def _places(number: Fraction) -> int | None:
    """None if its decimals never end."""
    return next((n for n in range(130) if 10**n % number.denominator == 0), None)
