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
_VAGUE = re.compile(
    r"(?i)$|[^a-z]|(?:(?:square|cubic) )?units?\b|(?:in|total|altogether|because|since|as|is|are|"
    r"for|of|each|which|so|more|left|exactly|an?|the)\b"
)
"""Opens words after a number that don't say what it counts."""


def same(first: str, second: str) -> bool:
    one, other = quantity(first), quantity(second)
    if one and other:
        return same_quantity(one, other)
    return wording(first) == wording(second)


def equivalent(gold: str, answer: str) -> bool | None:
    """None where the algebra ran into its limits."""
    if same(gold, answer):
        return True
    one, other = quantity(gold), quantity(answer)
    if not one or not other or (one.is_number and other.is_number) or scale(one, other) != 1:
        return False
    return algebra.equal(one.value.lower(), other.value.lower())


def same_quantity(one: Quantity, other: Quantity) -> bool:
    first, second = as_number(one.value), as_number(other.value)
    factor = scale(one, other)
    if first is None or second is None:
        is_alike = factor == 1 and _packed(one.value) == _packed(other.value)
        return is_alike or _packed(one.value + one.unit) == _packed(other.value + other.unit)
    if factor is not None and _is_close(first * factor, second):
        return True
    # 25% is 0.25, and it is also the 25 of "what percentage?".
    return any(
        share.unit.startswith("%") and not bare.unit and _is_close(percent / 100, number)
        for share, percent, bare, number in (
            (one, first, other, second),
            (other, second, one, first),
        )
    )


def scale(one: Quantity, other: Quantity) -> Fraction | None:
    """What turns the first's unit into the second's. An answer may leave its unit unsaid."""
    measured = units.measures(one.unit), units.measures(other.unit)
    if all(measured):
        return units.ratio(*measured)
    if one.unit.startswith("base") and other.unit.startswith("base"):
        return Fraction(1) if one.unit.split()[1:2] == other.unit.split()[1:2] else None
    if any(measured) or _VAGUE.match(one.unit) or _VAGUE.match(other.unit):
        return Fraction(1)
    things = [{word[:3] for word in re.findall(r"\w+", q.unit.lower())} for q in (one, other)]
    return Fraction(1) if things[0] & things[1] else None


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
    words = text.split()
    has_article = len(words) > 1 and words[0] in ("the", "a", "an") and len(words[1]) > 1
    return " ".join(words[1:] if has_article else words)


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
