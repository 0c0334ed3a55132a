"""The normal form in which answers are stored, which has one spelling for each number.

Stored items and suites' identities hold this form. What else counts as the same answer belongs in
`equivalence`, where a change costs no run its reference.
"""

import re
from fractions import Fraction

from auditor.suites.boxes import boxes

_DECORATION = re.compile(
    r"(?P<row>\\\\(?=[(\[,]))|\\(?:text|textbf|textit|textrm|mbox|mathrm|mathbf)\{(?P<text>[^{}]*)\}"
    r"|\\[()\[\]$,!]|</?answer>|[$`]|(?<![\w)])\*\*|\*\*(?![\d(])"
)
_COMMAND_END = re.compile(r"(\\[A-Za-z]+)(?:\\[,!]|\$)+(?=[A-Za-z])")
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_FRACTION = re.compile(
    r"""(?<![\^/])(?<!\\sqrt) \\[dtc]?frac
        \ ?(?:\{(-?\d{1,30})\}|(\d)) \ ?(?:\{(\d{1,30})\}|(\d)) (?![\^\d])""",
    re.VERBOSE,
)
_MIXED = re.compile(r"(?<![\d./^_])(\d{1,9}) (\d{1,9})/([1-9]\d{0,9})")
_GROUPING = re.compile(r"(?<=\d)(?:\{,\}|[ \u00a0\u202f])(?=\d{3}(?![\d/]))")
_NUMBER = re.compile(
    r"-?(?:\d{1,3}(?:,\d{3}){1,10}|\d{1,30}|(?=\.\d))(?:\.\d{1,30})?"
    r"(?:[eE][-+]?\d{1,2}|/[1-9]\d{0,30})?"
)
_FACTORIAL = re.compile(r"(?:[\d)}]|\b[a-z])!$")

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_VALUES = {word: n for n, word in enumerate(_SMALL)} | {w: 20 + 10 * n for n, w in enumerate(_TENS)}
SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_SMALL[1:10])}))?|{'|'.join(_SMALL)})\b"
SPELLED = (
    rf"(?:(?:minus|negative)\ )?{_BELOW_100}"
    rf"(?:\ (?:{'|'.join(SCALES)})\b(?:\ (?:and\ )?{_BELOW_100})?)*"
)
"""A pattern for a whole number in English words."""


def plain(text: str) -> str:
    """Without Markdown and LaTeX decoration."""
    text = _COMMAND_END.sub(r"\1 ", (boxes(text) or [text])[-1])
    text = _DECORATION.sub(_undecorated, text).translate(FULL_WIDTH)
    text = _FRACTION.sub(lambda m: f" {m[1] or m[2]}/{m[3] or m[4]}", text)
    text = text.replace("\N{MINUS SIGN}", "-").replace("–", "-")
    text = re.sub(r"^- (?=\d+/)", "-", " ".join(text.split()).strip(" *_:"))
    text = _MIXED.sub(lambda m: f"{int(m[1]) * int(m[3]) + int(m[2])}/{m[3]}", text)
    return _GROUPING.sub("", text)


def normalise(answer: str) -> str:
    """`$1250.00` and `1,250` are `1250`; text loses its case and its final stop."""
    if (number := as_number(answer)) is not None:
        return numeral(number)
    text = plain(answer).casefold().strip(" .\"'")
    return text if _FACTORIAL.search(text) else text.strip(" .!\"'")


def numeral(number: Fraction) -> str:
    decimal = repr(float(number))
    return decimal if number.denominator > 1 and Fraction(decimal) == number else str(number)


def as_number(text: str) -> Fraction | None:
    text = plain(text).rstrip(".% ").lstrip("€£+")
    if not text.strip("-") or not _NUMBER.fullmatch(text):
        return None
    top, _, bottom = text.replace(",", "").partition("/")
    return Fraction(top) / int(bottom or 1)


def in_digits(spelled: str) -> str:
    """Of a match of `SPELLED`, in lower case."""
    total = group = 0
    for word in re.findall(r"\w+", spelled):
        if word == "hundred":
            group *= 100
        elif word in SCALES:
            total, group = total + group * SCALES[word], 0
        elif word not in ("and", "minus", "negative"):
            group += _VALUES[word]
    return f"{'-' if spelled.startswith(('minus', 'negative')) else ''}{total + group}"


def _undecorated(match: re.Match[str]) -> str:
    text = match["row"] or match["text"] or ""
    # Joined up, "2\pi\text{cm}" would have the command \picm.
    is_joined = text[:1].isalpha() and match.string[: match.start()][-1:].isalnum()
    return f" {text}" if is_joined else text
