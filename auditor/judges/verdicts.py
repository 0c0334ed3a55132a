"""Reads a judge's reply and its verdict line."""

import re
from collections.abc import Collection

from auditor.subjects.output import USUAL, Markup

# Not the start of a longer word, a decimal, a range or a choice.
_GRADE = re.compile(r"[\s*_`\"(\[]*([^\W_]++)(?![.,]\d|\s*(?:[-–/]|to\b|or\b)\s*\d)")


def after_thinking(text: str, markup: Markup = USUAL) -> str:
    """Without any reasoning that opens it. A tag further on may only be quoted."""
    return markup.read(text).after_thinking


def label_pattern(label: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){re.escape(label)}[*_ ]*:", re.IGNORECASE)


def read_grade(reply: str, grades: Collection[str], label: str = "GRADE") -> str | None:
    """What follows the last label, if that is one of the grades."""
    *before, last = label_pattern(label).split(reply)
    top = [*grades][-1]
    found = _GRADE.match(re.sub(rf" ?/ ?{top}\b", "", last, count=1)) if before else None
    return found[1].upper() if found and found[1].upper() in grades else None
