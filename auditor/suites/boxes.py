"""Where a text has \\boxed{…}, however deeply its braces nest and over however many lines."""

import re
from typing import NamedTuple

_MARK = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\boxed (?P<bare>\w+)|\\[\\{}]|[{}]")
_SPACE = r"(?:[\s$*]|\\[()\[\],;]|\\q?quad|\\text\{|\}){0,12}"
_JOINT = re.compile(
    rf"{_SPACE}(?:[,;]{_SPACE})?(?:[,;]|and|or){_SPACE}(?:\w[\w{{}}]{{0,4}} ?={_SPACE})?"
)


class Box(NamedTuple):
    start: int
    end: int
    content: str


def boxes(text: str) -> list[str]:
    return [box.content for box in _found(text)]


def box_lists(text: str) -> list[list[Box]]:
    """Boxes that only a comma, "and" or "or" sets apart are the parts of one answer."""
    lists: list[list[Box]] = []
    for box in _found(text):
        if lists and _JOINT.fullmatch(text, lists[-1][-1].end, box.start):
            lists[-1].append(box)
        else:
            lists.append([box])
    return lists


def _found(text: str) -> list[Box]:
    """Of a box in a box, the inner one."""
    if "\\boxed" not in text and "\\fbox" not in text:
        return []
    found: list[Box] = []
    opened: list[re.Match[str]] = []
    for mark in _MARK.finditer(text):
        if mark["bare"]:
            found.append(Box(*mark.span(), mark["bare"]))
        elif mark["box"] or mark[0] == "{":
            opened.append(mark)
        elif mark[0] == "}" and opened:
            opening = opened.pop()
            if opening["box"] and not (found and found[-1].start > opening.start()):
                found.append(Box(opening.start(), mark.end(), text[opening.end() : mark.start()]))
    return found
