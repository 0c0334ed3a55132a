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
from auditor.suites.option_lists import numbered_options
from auditor.suites.quantities import quantity

_EITHER_OR = re.compile(r"(\w+),? or (?:an? |the )?(\w+)\?$")
_TWO_WAY = (("Yes", "No"), ("True", "False"))
_UNDECIDED = {"maybe", "unknown", "uncertain", "undetermined"}
_MOST_RIVALS = 50
_MOST_CHANGES = 8
_FEW = 10
_STEPS = (-3, -2, -1, 1, 2, 3)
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
    **{word: word for word in ("day", "month", "year", "band", "company", "team", "instrument")},
}
_TOPIC = re.compile(
    r"(?i)\b(?:(?:^|wh(?:ich|at)(?:(?: is| was|['’]s) the)?(?: (?!is|was|do|did)[\w.]+){0,2}? )"
    rf"(?:{'|'.join(f'(?P<{name}>{words})' for name, words in _TOPICS.items())})"
    r"|(?P<who>^who|(?<=[,.] )who|whom)|(?P<where>^where))\b"
)
_NOUN = re.compile(
    r"(?i)\bwh(?:ich|at)(?:(?: is| was|['’]s) the(?: \w+){0,2}? (\w+)(?= of| for| in|\?)"
    r"| (?!(?:is|was|are|were|do|does|did|of)\b)(\w+))"
)
_LARGEST_IN_CONTESTS = 999


class Rivals:
    """What the answers to one file's questions can lend to each other."""

    def __init__(self, problems: Sequence[Problem], by_topic: bool) -> None:
        self._forms = {normalise(problem.answer) for problem in problems}
        self._is_bounded = all(re.fullmatch(r"\d{1,3}", form) for form in self._forms)
        texts = [problem for problem in problems if _shape(problem.answer)]
        # A file on one topic may word its questions in any way.
        is_mixed = len({_topic(problem.question) for problem in texts} - {None}) > 1
        # Among sums, the odd answer in words is too unlike the others to be a hint for them.
        are_strays = len(texts) * 2 <= len(problems) and len(texts) <= max(_FEW, len(problems) / 20)
        self._by_topic = by_topic and (is_mixed or are_strays)
        self._pools: defaultdict[object, dict[str, Problem]] = defaultdict(dict)
        for problem in texts:
            if key := self._key(problem):
                pool, form = self._pools[key], normalise(problem.answer)
                if form in pool or len(pool) < _MOST_RIVALS:
                    pool[form] = problem

    def hintable(self, problem: Problem) -> Problem | None:
        """With its wrong answers, or with the options that it implies. None if it has neither."""
        answer = problem.answer
        if (number := as_number(answer)) is not None:
            wrong = self._numbers(problem, number)
            return replace(problem, wrong=wrong) if wrong else None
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

    def _numbers(self, problem: Problem, number: Fraction) -> tuple[str, ...]:
        """That the question allows."""
        if number in (options := range(1, numbered_options(problem.question) + 1)):
            return tuple(str(option) for option in options if option != number)
        if re.fullmatch(r"1\d{3}|20\d\d", problem.answer):
            if (topic := _topic(problem.question)) == "work":  # A title, such as 1984.
                return ()
            if topic == "year" or re.search(r"(?m)^When (?:did|was|were|is)\b", problem.question):
                return tuple(str(number + step) for step in _STEPS)
        most = _LARGEST_IN_CONTESTS if self._is_bounded else None
        return _nearby(number, 100 if "%" in problem.answer else most)

    def _key(self, problem: Problem) -> object:
        """Of the pool that it belongs to, if any. A date or a time shows its own topic."""
        shape, topic = _shape(problem.answer), _topic(problem.question)
        if self._by_topic and shape in ("words", "letter", "formula"):
            return topic and (shape, topic)
        return shape

    def _lent(self, problem: Problem) -> list[Problem]:
        own, rivals = _words(problem.answer), self._pools[self._key(problem)].values()
        return [
            rival
            for rival in rivals
            if not _may_name(own, other := _words(rival.answer)) and not _may_name(other, own)
        ]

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


def _nearby(number: Fraction, most: int | None = None) -> tuple[str, ...]:
    """Of the same sign, and within `most` if it is. A share of a whole stays one."""
    unit = Fraction(1, number.denominator) * max(1, abs(number) // 20)
    is_share = 0 < number < 1
    unit /= 4 if number == Fraction(1, 2) else 1
    return tuple(
        normalise(str(n))
        for n in (number + step * unit for step in _STEPS)
        if (0 < n < 1 if is_share else n * number >= 0) and not (most and number <= most < n)
    )


def _changed(answer: str) -> tuple[str, ...]:
    """A measure or a formula, with one of its numbers a little out."""
    own = quantity(answer)
    assert own
    written = re.search(r"\d[\d,]*(?:\.\d+)?", answer)
    if written and (number := as_number(own.value)) and as_number(written[0]) == abs(number):
        most = 100 if own.unit.startswith("%") else None
        base = re.match(r"base (\d+)", own.unit)
        texts = (numeral(abs(Fraction(text))) for text in _nearby(number, most))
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
    """Of its last question, which may follow a passage or a system prompt."""
    text = question[-300:]
    asked = (re.findall(r"[^\n?]+\?", text) or [text])[-1].strip()
    if found := _TOPIC.search(asked):
        return "person" if found.lastgroup == "who" else found.lastgroup
    return (noun := _NOUN.search(asked)) and (noun[1] or noun[2]).lower()


@lru_cache(maxsize=4096)
def _words(answer: str) -> tuple[str, ...]:
    return tuple(wording(answer).split())


def _may_name(part: tuple[str, ...], whole: tuple[str, ...]) -> bool:
    """Whether it is the same words, the first or last of them, or their initials."""
    is_name = bool(part) and part[0][0].isalpha() and len(whole) <= len(part) + 2
    initials = "".join(word[0] for word in whole if word not in ("of", "the", "and"))
    is_short = len(part) == 1 < len(initials) and len(part[0]) <= len(initials) + 1
    return (
        part == whole
        or (is_name and part in (whole[: len(part)], whole[-len(part) :]))
        or (is_short and part[0].startswith(initials[:2]))
    )
