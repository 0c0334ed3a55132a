"""One spelling for answers that are equal, and the number that a phrase gives."""

import re
from fractions import Fraction

_BOX = re.compile(r"\\boxed(?:\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}| (\w+))")
_DECORATION = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\\[()\[\]$,!]|</?answer>|[$`]|\*\*"
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d{1,30})\}\{(\d{1,30})\}")
_MIXED = re.compile(r"(?<![\d./])(\d{1,9}) (\d{1,9})/([1-9]\d{0,9})")
_GROUPING = re.compile(r"(?<=\d)(?:\{,\}|[ \u00a0\u202f])(?=\d{3}(?![\d/]))")
_NUMBER = re.compile(
    r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3}){1,10}(?!\d)|\d{1,30}|(?=\.\d))(?:\.\d{1,30})?"
    r"(?:[eE][-+]?\d{1,2}|/[1-9]\d{0,30})?(?!\d)"
)
# What may stand around a number without changing or denying it.
_BEFORE = re.compile(r"[A-Za-z ,'’]*[€£+]?")
_AFTER = re.compile(
    r"""$ | [.,;](?!\d) | [%°!"'] |
        \ (?!(?:or|to|hundred|thousand|[mb]illion|pi|x)\b)
          (?:[A-Za-z(%]|[^\x00-\u25ff]|-\ [A-Za-z])""",
    re.VERBOSE,
)
DENIAL = re.compile(r"(?i)\b(?:not|never|neither|than|between|wrong|incorrect)\b|n['’]t\b")


def boxes(text: str) -> list[str]:
    return [braced or bare for braced, bare in _BOX.findall(text)]


def plain(text: str) -> str:
    """Without Markdown and LaTeX decoration."""
    text = _DECORATION.sub(lambda match: match[1] or "", (boxes(text) or [text])[-1])
    text = text.translate(_FULL_WIDTH)
    text = _FRACTION.sub(r" \1/\2", text).replace("\N{MINUS SIGN}", "-").replace("–", "-")
    text = re.sub(r"^- (?=\d+/)", "-", " ".join(text.split()).strip(" *_:"))
    text = _MIXED.sub(lambda m: f"{int(m[1]) * int(m[3]) + int(m[2])}/{m[3]}", text)
    return _GROUPING.sub("", text)


def normalise(answer: str) -> str:
    """`$1250.00` and `1,250` are `1250`; text loses its case and its final stop."""
    if (number := as_number(answer)) is None:
        return plain(answer).casefold().strip(" .!\"'")
    decimal = repr(float(number))
    return decimal if number.denominator > 1 and Fraction(decimal) == number else str(number)


def as_number(text: str) -> Fraction | None:
    text = plain(text).rstrip(".% ").lstrip("€£+")
    if not text.strip("-") or not _NUMBER.fullmatch(text):
        return None
    top, _, bottom = text.replace(",", "").partition("/")
    return Fraction(top) / int(bottom or 1)


def stated_number(phrase: str) -> str | None:
    """The number that opens a plain phrase, or ends its equation, or is its only one."""
    for part in (phrase, phrase.rpartition("=")[2].strip()):
        found = [match for match in _NUMBER.finditer(part) if match[0].strip("-")]
        if not found or not _AFTER.match(part, found[0].end()):
            continue
        before = part[: found[0].start()]
        is_only = len(found) == 1 and not DENIAL.search(part)
        if _BEFORE.fullmatch(before) and (len(before) <= 1 or is_only):
            return normalise(found[0][0])
    return None
