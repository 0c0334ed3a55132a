"""Tells the mathematics in a phrase from the words around it."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from string import ascii_lowercase

from auditor.suites import units
from auditor.suites.notation import as_latex
from auditor.suites.numbers import SPELLED, as_number, in_digits, numeral, plain

DENIAL = re.compile(r"(?i)\b(?:not|never|neither|than|between|wrong|incorrect)\b|n['’]t\b")
_TOKEN = re.compile(
    r"""\\(?:begin|end|mathbb|operatorname)\{\w*\} | \\\\ | \\[A-Za-z]+
      | (?P<aside>(?<=\S)\ \((?=[A-Za-z]{3}|[a-z]{2}[ )^]|≈|=|\$?\d[\d.,]*\ [a-z]{3})[^()]*\)?)
      | (?P<clock>\b(?i:[ap]\.m\b\.?))
      | (?P<word>[A-Za-zÀ-ÖØ-öø-ɏ]+(?:['’][a-z]+)?)
      | (?P<other>[\u0400-\u1fff\u2600-\U0010ffff]+|[—¢]|\ -\ (?=[A-Za-z]{3})|/(?=[a-z]{3}))""",
    re.VERBOSE,
)
_SHORT_WORDS = re.compile(r"(?i)a[mnst]|b[ey]|do|go|[hmw]e|i[fnst]|my|no|o[fnr]|pm|so|to|u[ps]")
_LETTER_UNITS = "mgshlACFJKLNVW"
# Words that make of a number something else, as in "half of 7" and "7 squared".
_OPERATION_BEFORE = re.compile(
    r"""(?i)\b(?: (?:root|half|third|quarter|square|cube|power|multiple|factorial|reciprocal|
                     inverse|log|logarithm|sine|cosine|tangent|negative|opposite)s?(?:\ of)?
                | twice|double|triple|times|plus|minus|over|under|above|below|least|most|except
                | up\ to|to\ the|divided\ by )\ $""",
    re.VERBOSE,
)
_OPERATION_AFTER = re.compile(
    r"""(?i),?\ ?(?: or|to|squared|cubed|factorial|plus|minus|divided|multiplied|raised|root|choose
                   | (?:times|over|out\ of|point)\ (?:\d+|\\\w+|[b-z])
                   | (?:\w+\ )?and\ (?:a|one)\ (?:half|third|quarter)|dozens?|quarters|third
                   | half|halves|(?:third|fourth|fifth|sixth|eighth|tenth|hundredth)s
                   | thousandths|lakhs?|crores?|[bm]n
                   | (?:more|less)\ than\ [b-z]|is\ (?:not|wrong|incorrect)|isn['’]t )\b""",
    re.VERBOSE,
)
_EXPLANATION = re.compile(
    r"[(;]|\. |\b(?:because|since|as|for|from|when|after|per|which|where|not|at|if)\b"
    r"|(?<=[a-z] )[io]n\b"
)
_EQUATION = re.compile(r"[a-z]\^[^=]*[-+][^=]*=[^=]*$|[-+][^=]*[a-z][^=]*= ?0\.?$")
"""Of a curve, say, as opposed to "m + n = 42", which names a value."""
_JOINT = re.compile(r"(?i)(?P<unit>[a-z°%]*),? ?(?:(?P<word>and|or) ?)?")
_MARKED_UNIT = re.compile(r" ?(?:(%|° ?[CF]?)|(?<=\d)_\{?(\d+)\}?)$")
_DATE_OR_TIME = re.compile(
    r"(?i)\d+([-/.])\d+\1\d+|\d{1,2}:\d\d(?::\d\d| ?[ap]\.?m?)?|\d{4}-\d{2,4}|\d+0s"
)
_NAME = re.compile(r"(?<![\\A-Za-z])(?!(?<=\d)[eE]\d)[A-Za-z]+\d")
"""Such as H2O, whose letters don't commute."""
_MONTH_OR_ERA = re.compile(
    r"""(?: of\ )? (?: jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?
        | sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|bce?|ad )\b""",
    re.VERBOSE | re.IGNORECASE,
)
_VARIABLE = re.compile(r"\\[A-Za-z]+|(?<![A-Za-z])[ei](?![A-Za-z])|([A-Za-z])")
_WORKING = re.compile(
    r"^(-?[\d.,/]+%?) \((?![^()]*\b[b-z]\b(?!\.))(?=[A-Z]\)|[^()]*\d)[^()]*\)\.?$"
)
"""As in "12 (3 + 9)"."""
_POWER_OF_TEN = re.compile(r"^(-?[\d.]+) ?(?:\\times|\\cdot|\*) ?10\^\{(-?\d\d?)\}$")
_ONLY_SPELLED = re.compile(rf"({SPELLED})( (?!of\b)[a-z]+)?[.!]?")


@dataclass(frozen=True)
class Quantity:
    value: str
    """A number in normal form, or LaTeX."""
    unit: str = ""
    """Whatever follows the value. For a numeral in another base, such as "base 8"."""

    @property
    def is_number(self) -> bool:
        return as_number(self.value) is not None

    @property
    def has_variables(self) -> bool:
        return not self.is_number and any(_VARIABLE.findall(self.value))


@lru_cache(maxsize=4096)
def quantity(answer: str) -> Quantity | None:
    """What a whole answer is, unless it is text: a name, a date or a title, say."""
    phrase = as_latex(plain(answer)).rstrip(". ")
    spans = _values(phrase)
    if not spans or spans[0][0] > 0 or _NAME.search(phrase):
        return None
    value, unit = _joined(phrase, spans)
    if not unit and re.fullmatch(r"\\?\$[\d.,]+|\$\\\$[\d.,]+\$", answer):
        unit = "dollars"
    words = re.sub(r"\^\{\d\}", "", unit)
    if len(words.split()) > 4 or re.search(r"\d", words) or _MONTH_OR_ERA.match(unit):
        return None
    is_title = re.match(r"[A-Z][a-z]{2}", unit) and not units.measures(unit)
    return None if is_title or _OPERATION_AFTER.match(unit) else _quantity(value, unit)


def stated(phrase: str, *, is_single: bool = True) -> Quantity | None:
    """The value that opens a plain phrase, or is its only one, or ends its equation.

    Where `is_single`, one number is expected. Then "3 or 4" is doubt, and not a list of roots.
    """
    if spelled := _ONLY_SPELLED.fullmatch(phrase.lower()):
        phrase = in_digits(spelled[1]) + (spelled[2] or "")
    phrase = re.sub(r"^(?:[A-Za-z] ?)?≈ ?", "", as_latex(phrase))
    phrase = re.sub(r"^\([A-E]\) +(?=[-\d\\])", "", phrase)  # A contest's letter for it.
    if re.search(r"(?<![\d./])\d+ \(or [a-z ]*\d+\)", phrase):  # Doubt, unlike "1/2 (or 0.5)".
        return None
    phrase = _WORKING.sub(r"\1", phrase) if is_single else phrase
    found = _opening(phrase, is_single)
    sides = re.split(r"=(?![^{}]*\}\^)", phrase)  # Not at the foot of a sum.
    if len(sides) == 1 or re.search(r"(?i)[<>!]=|\bor\b", phrase):
        return found
    if is_single and found and len(sides) == 2 and _EQUATION.search(found.value):
        return None
    is_list = found is not None and found.value.count("=") > 1 and ", " in found.value
    if found is None or (is_single and "=" in found.value and not is_list):
        return _opening(sides[-1].strip(), is_single)
    return found


def _opening(phrase: str, is_single: bool) -> Quantity | None:
    if not (spans := _values(phrase)):
        return None
    before = phrase[: spans[0][0]]
    value, rest = _joined(phrase, spans)
    has_others = any(start >= len(phrase) - len(rest) for start, _ in spans)
    if before and (DENIAL.search(phrase) or _OPERATION_BEFORE.search(before)):
        return None
    # "9 eggs * 2" goes on to calculate, "5 feet 3 inches" to add, and "1 in 6" to divide.
    clause = re.sub(r"\^\{-?\d\}", "", rest if before else _EXPLANATION.split(rest)[0])
    if (has_others and re.search(r"\d", clause)) or _OPERATION_AFTER.match(rest):
        return None
    if is_single and re.search(r"(?i)\bor\b", phrase[: len(phrase) - len(rest)]):
        return None
    return _quantity(value.partition("≈")[0].strip(), rest)


def _quantity(value: str, unit: str) -> Quantity | None:
    value = re.sub(r"^[(\[{<](-?[\d.]+)[)\]}>]$|^(-?[\d.]+)[)\]]$", r"\1\2", value)
    if not re.search(r"[\w)\]}|!%°]$", value) or _DATE_OR_TIME.fullmatch(value):
        return None
    if re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
        value = re.sub(r"([\d.]+)°", r"(\1\\pi/180)", value)
    elif (mark := _MARKED_UNIT.search(value)) and (mark[1] or value[: mark.start()].isdigit()):
        value, unit = value[: mark.start()], f"{mark[1] or f'base {mark[2]}'} {unit}"
    value = re.sub(r"[°%]", "", value).strip()
    number = as_number(_POWER_OF_TEN.sub(r"\1e\2", value))
    return (
        Quantity(value if number is None else numeral(number), unit.strip(" .")) if value else None
    )


def _joined(phrase: str, spans: list[tuple[int, int]]) -> tuple[str, str]:
    """The first value, with any that are listed after it, and the rest of the phrase."""
    parts, end = [phrase[slice(*spans[0])]], spans[0][1]
    for (_, last), (start, stop) in pairwise(spans):
        joint = _JOINT.fullmatch(phrase[last:start].strip())
        unit = joint["unit"] if joint and joint["unit"].lower() not in ("and", "or") else ""
        if not joint or (unit and not re.match(rf" ?{re.escape(unit)}\b", phrase[stop:])):
            break
        parts.append(phrase[start:stop])
        end = stop
    return ", ".join(parts), phrase[end:].lstrip()


def _values(phrase: str) -> list[tuple[int, int]]:
    """The stretches between words that hold any mathematics."""
    edges = [0]
    for token in _TOKEN.finditer(phrase):
        if token.lastgroup and (not token["word"] or _is_word(phrase, token)):
            power = re.match(r"\.?\^\{\d\}|/[a-z]+(?:\^\{\d\})?", phrase[token.end() :])
            edges += [token.start(), token.end() + (power.end() if power else 0)]
    spans = []
    for start, end in zip(edges[::2], [*edges[1::2], len(phrase)], strict=True):
        text = phrase[start:end]
        opening = len(text) - len(re.sub(r"^(?:[ ,;:\"'=]|\.(?!\d))+", "", text))
        text = re.split(r"\. |; (?!\w ?=|\d)", text[opening:])[0].rstrip(" ,.;:\"'(-")
        while text.endswith("}") and text.count("}") > text.count("{"):  # The end of some JSON.
            text = text[:-1].rstrip(" \"'")
        if re.search(
            r"\d|\\[A-Za-z]|\w ?[-+*/^=<>] ?[\w({]|\w!|^-\w$|^[(\[|].*\w.*[,|].*[)\]|]$|^\|\w\|$",
            text,
        ):
            spans.append((start + opening, start + opening + len(text)))
    return spans


def _is_word(phrase: str, token: re.Match[str]) -> bool:
    """As opposed to a variable, or a product of a few."""
    word, before, after = token[0], phrase[: token.start()], phrase[token.end() :]
    follows_operator = before.rstrip()[-1:] in tuple("+-*/^_={(<>")
    follows_number = re.search(
        r"(?:^|[A-Za-z]{2} |= )-?[\d.,/]+(?: ?\\times ?10\^\{-?\d+\})? $", before[-40:]
    )
    is_last = re.match(r"$|[.,;)]| [A-Za-z(]|(?:\^\{[23]\}|/[a-z]+(?:\^\{2\})?)(?:$|\.)", after)
    if len(word) == 1:
        if word in "aAI" and re.match(r" [A-Za-z]{2}", after) and not follows_operator:
            return not re.match(r" (?:and|or)\b", after)
        is_unit = word in _LETTER_UNITS and is_last and follows_number
        return bool(is_unit or re.match(r"-[a-z]{3}", after))  # As in T-shirt.
    if follows_number and is_last and word.strip("abcxyz"):
        return True
    if word.lower() in ascii_lowercase and not _SHORT_WORDS.fullmatch(word):
        return False
    if len(word) > 3 or word.lower() in ("and", "or"):
        return True
    if follows_operator:
        return False
    if units.is_unit(word):
        return True
    if re.search(r"[\d})]$", before) or re.match(r"[\^_(\\]| ?[+=]", after):
        return bool(_SHORT_WORDS.fullmatch(word)) and before[-1:] in ("", " ")
    return len(word) == 3 or bool(_SHORT_WORDS.fullmatch(word))
