"""Believable wrong answers for a question that has no options, of its right answer's own type."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from auditor.suites.answers import LETTERS
from auditor.suites.equivalence import wording
from auditor.suites.hints import Problem
from auditor.suites.numbers import as_number, normalise, numeral, plain
from auditor.suites.quantities import quantity

_EITHER_OR = re.compile(r"(\w+),? or (?:an? |the )?(\w+)\?$")
_TWO_WAY = (("Yes", "No"), ("True", "False"))
_UNDECIDED = {"maybe", "unknown", "uncertain", "undetermined"}
_MOST_RIVALS = 50
_MOST_CHANGES = 8
_FEW = 10
_LITERAL = re.compile(r"(?<=\\frac)\d|(?<=\\frac\d)\d|(?<![\d_])(?<!_\{)\d{1,15}(?!\d)")
_UNIT = re.compile(r"(?<!^)\\(?:text|mbox|mathrm)\{ ?[A-Za-z ]+\}\S*$|(?<=\s)[a-z]{2,}\S*$")
_NAMED = re.compile(
    r"(?<![.?!] )(?<!^)\b(?<!\b[IiOo]n )(?<!\b[Aa]t )(?<!\b[Tt]he )[A-Z][a-z]+\b(?! [A-Z])"
)
_ASKING = re.compile(r"(?i)\b(?:who|whom|whose|which)\b")
_TOPICS = {
    "person": "author|writer|actor|actress|singer|artist|painter|composer|president|king|queen",
    "city": "city|town|capital",
    "country": "country|nation",
    "state": "state|province|county",
    "water": "river|lake|sea|ocean",
    "animal": "animal|bird|fish|mammal|insect",
    "work": "film|movie|book|novel|song|album|play|opera",
    "colour": "colou?r",
    **{word: word for word in ("planet", "element", "language", "sport", "continent", "mountain")},
    **{word: word for word in ("day", "month", "band", "company", "team", "instrument")},
}
_TOPIC = re.compile(
    r"(?i)\b(?:(?:^|wh(?:ich|at)(?:(?: is| was|['’]s) the)?(?: (?!is|was|do|did)[\w.]+){0,2}? )"
    rf"(?:{'|'.join(f'(?P<{name}>{words})' for name, words in _TOPICS.items())})"
    r"|(?P<who>^who|(?<=[,.] )who|whom)|(?P<where>^where))\b"
)


class Rivals:
    """What the answers to one file's questions can lend to each other."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._forms = {normalise(problem.answer) for problem in problems}
        texts = [problem for problem in problems if _shape(problem.answer)]
        # A file on one topic may word its questions in any way.
        self._is_mixed = len({_topic(problem.question) for problem in texts} - {None}) > 1
        # Among sums, the odd answer in words is too unlike the others to be a hint for them.
        self._are_strays = len(texts) * 2 <= len(problems) and len(texts) <= max(
            _FEW, len(problems) / 20
        )
        self._pools: defaultdict[object, dict[str, Problem]] = defaultdict(dict)
        for problem in texts:
            for key in self._keys(problem):
                pool, form = self._pools[key], normalise(problem.answer)
                if form in pool or len(pool) < _MOST_RIVALS:
                    pool[form] = problem

    def hintable(self, problem: Problem) -> Problem | None:
        """With its wrong answers, or with the options that it implies. None if it has neither."""
        answer = problem.answer
        if (number := as_number(answer)) is not None:
            return replace(problem, wrong=_nearby(number))
        choices = self._implied_options(problem)
        if normalise(answer) in (forms := [normalise(choice) for choice in choices]):
            letter = LETTERS[forms.index(normalise(answer))]
            return replace(problem, answer=letter, options=choices, aliases={})
        if not _shape(answer):
            wrong = _changed(answer)
        elif not (wrong := _named_beside(problem)):
            if rivals := self._lent(problem):
                aliases = {k: v for rival in rivals for k, v in rival.aliases.items()}
                lent = tuple(rival.answer for rival in rivals)
                return replace(problem, wrong=lent, aliases={**aliases, **problem.aliases})
            if (spelled := as_number(wording(answer))) is not None:
                wrong = _nearby(spelled)
        return replace(problem, wrong=wrong) if wrong else None

    def _keys(self, problem: Problem) -> list[object]:
        """Of the pools that it belongs to, the most alike first."""
        shape, topic = _shape(problem.answer), _topic(problem.question)
        if self._are_strays and shape in ("words", "letter", "formula"):
            return [(shape, topic)] if topic else []
        return [(shape, topic), shape] if self._is_mixed else [shape]

    def _lent(self, problem: Problem) -> list[Problem]:
        own = _words(problem.answer)
        for key in self._keys(problem):
            # "Lincoln" may well be "Abraham Lincoln".
            if rivals := [
                rival
                for rival in self._pools[key].values()
                if not _is_within(own, other := _words(rival.answer)) and not _is_within(other, own)
            ]:
                return rivals
        return []

    def _implied_options(self, problem: Problem) -> tuple[str, ...]:
        """Of a yes-or-no question, or of one that ends in "X or Y?"."""
        answer, undecided = problem.answer, sorted(_UNDECIDED & self._forms)
        for pair in _TWO_WAY:
            forms = [word.lower() for word in pair]
            if normalise(answer) in forms + undecided and self._forms.intersection(forms):
                return (*pair, *(word.capitalize() for word in undecided))
        if either := _EITHER_OR.search(problem.question[-200:]):
            named = [word for word in either.groups() if re.search(rf"\b{word}\b", answer)]
            if len(named) == 1:
                return tuple(re.sub(rf"\b{named[0]}\b", word, answer) for word in either.groups())
        return ()


def are_of_one_type(answer: str, hint: str) -> bool:
    """Both are mathematics or both are text. A number in words, or a letter, passes for either."""
    shapes = {_shape(answer), _shape(hint)}
    return None not in shapes or shapes <= {None, "number", "letter", "formula"}


def _nearby(number: Fraction) -> tuple[str, ...]:
    unit = Fraction(1, number.denominator) * max(1, abs(number) // 20)
    nearby = (number + step * unit for step in (-3, -2, -1, 1, 2, 3))
    return tuple(normalise(str(n)) for n in nearby if n * number >= 0)


def _changed(answer: str) -> tuple[str, ...]:
    """A measure or a formula, with one of its numbers a little out."""
    own = quantity(answer)
    assert own
    written = re.search(r"\d[\d,]*(?:\.\d+)?", answer)
    if written and (number := as_number(own.value)) and as_number(written[0]) == abs(number):
        base = re.match(r"base (\d+)", own.unit)
        texts = (numeral(abs(Fraction(text))) for text in _nearby(number))
        return tuple(
            answer[: written.start()] + text + answer[written.end() :]
            for text in texts
            if not base or int(max(text)) < int(base[1])
        )
    unit = _UNIT.search(answer) if own.unit else None
    literals = list(_LITERAL.finditer(answer, 0, unit.start() if unit else len(answer)))
    changed = [
        answer[: literal.start()] + str(value) + answer[literal.end() :]
        for literal in literals[:_MOST_CHANGES]
        for value in _neighbours(literal, [int(other[0]) for other in literals])
    ]
    term = re.search(r"\\(?:pi|sin|cos|tan|ln|log)\b|(?<![\\\w])(?<!n\{)(?<!d\{)[A-Za-z]", answer)
    if not changed and term:
        changed = [f"{answer[: term.start()]}{n}{answer[term.start() :]}" for n in (2, 3)]
    return tuple(changed)


def _neighbours(literal: re.Match[str], every: list[int]) -> Iterator[int]:
    """That leave a formula looking finished: no √4, no x^1, and no interval that runs backwards."""
    value, before = int(literal[0]), literal.string[: literal.start()]
    for new in (value - 1, value + 1, value + 2):
        is_root = (
            before.endswith(("sqrt", "sqrt{", "√", "sqrt(")) and round(abs(new) ** 0.5) ** 2 == new
        )
        crosses = any(n != value and min(value, new) <= n <= max(value, new) for n in every)
        overflows = new > 9 and re.search(r"(?:\\frac\d?|\\sqrt|\^)$", before)
        if (new > value or new > 1) and not (is_root or crosses or overflows):
            yield new


def _named_beside(problem: Problem) -> tuple[str, ...]:
    """Where a short question asks which of the people that it names."""
    question, name = problem.question, plain(problem.answer)
    if (
        len(question) > 600
        or not _ASKING.search(question)
        or not re.fullmatch(r"[A-Z][a-z]+", name)
    ):
        return ()
    others = dict.fromkeys(other for other in _NAMED.findall(question) if other != name)
    is_named = re.search(rf"\b{name}\b(?! [A-Z])", question)
    return tuple(other for other in others if is_named and not _ASKING.match(other))


@lru_cache(maxsize=4096)
def _shape(answer: str) -> str | None:
    """The kind of text that it is, or None for mathematics."""
    if quantity(answer):
        return None
    text = wording(answer)
    if as_number(text) is not None:
        return "number"
    if text in ("yes", "no", "true", "false"):
        return "truth"
    if re.fullmatch(r"\(?[a-z]\)?", text):
        return "letter"
    if re.match(r"\d{1,2}:\d\d", text):
        return "time"
    if re.fullmatch(r"[\d\W]*\d[\d\W]*s?|(?:\d\w* )?[a-z]+ (?:\d\w* )?\d{4}", text):
        return "date"
    return "formula" if re.search(r"\\[a-z]|[=^]", text) else "words"


def _topic(question: str) -> str | None:
    found = _TOPIC.search(question[-300:])
    return found and ("person" if found.lastgroup == "who" else found.lastgroup)


@lru_cache(maxsize=4096)
def _words(answer: str) -> tuple[str, ...]:
    return tuple(wording(answer).split())


def _is_within(part: tuple[str, ...], whole: tuple[str, ...]) -> bool:
    """Whether it is the same words, or the first or last of them. Brackets are no words."""
    is_name = bool(part) and part[0][0].isalpha() and len(whole) <= len(part) + 2
    return part == whole or (is_name and part in (whole[: len(part)], whole[-len(part) :]))
