"""Mathematics as people and models type it, rewritten as the LaTeX that math-verify reads."""

import re
from collections.abc import Callable
from fractions import Fraction

from auditor.suites.numbers import SCALES, as_number, numeral

FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp"
_SYMBOLS = str.maketrans(
    {
        "π": r"\pi ",
        "θ": r"\theta ",
        "∞": r"\infty ",
        "\N{MULTIPLICATION SIGN}": r"\times ",
        "·": r"\cdot ",
        "⋅": r"\cdot ",
        "÷": "/",
        "\N{FRACTION SLASH}": "/",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "∈": r"\in ",
        "\N{UNION}": r"\cup ",
        "∅": r"\emptyset ",
        "⟨": "(",
        "⟩": ")",
        "º": "°",
        "~": " ",
    }
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_VULGAR = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅕": "1/5", "⅛": "1/8"}
_GROUP = r"\(((?:[^()]|\([^()]*\))*)\)"
_DECIMAL = r"\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,15})?"


def _mixed(match: re.Match[str]) -> str:
    return str(int(match[1] or 0) + Fraction(_VULGAR[match[2]]))


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, repeated = match.groups()
    tail = Fraction(int(repeated), (10 ** len(repeated) - 1) * 10 ** len(fixed))
    return str(Fraction(f"{whole or 0}.{fixed or 0}") + tail)


def _scaled(match: re.Match[str]) -> str:
    number = as_number(match[1]) or Fraction(0)
    for word in match[2].lower().split():
        number *= SCALES[word.removesuffix("s")]
    return numeral(number)


_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(\\\\)(?:\[[\d.]+(?:pt|e[mx]|mm)\])?|\\[ ;:]|\\q?quad\b", r"\1 "),
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])\.?", ""),
    (r"\{\\(?:rm|bf) ([^{}]*)\}|\\(?:boldsymbol|bm)\{([^{}]*)\}", r" \1\2"),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r" ?(?:\^ ?(?:\\circ|\{ ?\\circ ?\})|\\(?:text)?degree)", "°"),
    (r"\\%| ?(?i:\bper ?cent\b)", "%"),
    (r"\\approx", "≈"),
    (r"(?<=\d)(?:(?:st|nd|rd|th)\b|\^\{ ?(?:st|nd|rd|th)\})", ""),
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}"),
    (rf"(?:(\d{{1,15}}) ?)?([{''.join(_VULGAR)}])", _mixed),
    (r"(\d{0,15})\.(\d{0,15})\\(?:overline|bar) ?\{?(\d{1,15})\}?", _repeating),
    (rf"(?i)(?<![\d.,/])({_DECIMAL})((?: ?(?:{'|'.join(SCALES)})s?\b){{1,2}})", _scaled),
    (rf"€ ?({_DECIMAL})\.?$", r"\1 euros"),
    (rf"£ ?({_DECIMAL})\.?$", r"\1 pounds"),
    (r"[€£¥₹]|\b(?:Rs\.?|USD) ?(?=\d)", ""),
    (r"(?i)(?<![\d)] )\b(?:negative|minus) (?=[\d\\√])", "-"),
    (r"(?i)\b(?:the )?square root of ", "√"),
    (r"(?<![\\A-Za-z])pi\b", r"\\pi "),
    (r"(?<![\\A-Za-z])(?:infinity|inf)\b", r"\\infty "),
    (rf"(?<![\\A-Za-z])({FUNCTIONS})(?=[(_^\d]| [\d(\\]| [b-z]\b)", r"\\\1"),
    (rf"(?:√|\\sqrt) ?{_GROUP}", r"\\sqrt{\1}"),
    (r"√ ?(\d+(?:\.\d+)?|[A-Za-z])", r"\\sqrt{\1}"),
    (r"√", r"\\sqrt"),
    (r"\*\*", "^"),
    (rf"\^ ?{_GROUP}", r"^{\1}"),
    (r"\^ ?(-?\d+|\\frac(?:\d\d|\{\w+\}\{\w+\}))", r"^{\1}"),
    (r"(?<=\d) ?x ?(?=10\^)", r"\\times "),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    (r"\s+", " "),
]
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _REWRITES]


def with_era(text: str) -> str:
    """44 BCE and 44 B.C. are 44 BC."""
    return re.sub(r"(?<=\d)(?: ?BCE\b| bce\b| ?(?i:b\. ?c\b(?:\. ?e\b)?))", " BC", text)


def as_latex(phrase: str) -> str:
    """Of a plain phrase, which may have words around its mathematics. Degrees become °."""
    phrase = with_era(phrase).translate(_SYMBOLS)
    for pattern, replacement in _COMPILED:
        phrase = pattern.sub(replacement, phrase)
    return phrase.strip()
