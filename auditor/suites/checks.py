"""Stands between a suite's code and an audit: a fault is an error that names its source."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from traceback import extract_tb
from typing import get_args, get_type_hints

import numpy as np

from auditor.core.errors import InputError, first_line
from auditor.core.plugins import GraderSpec, SuiteSpec
from auditor.core.records import Item, Rollout, Segment, Turn
from auditor.suites.answers import LETTERS
from auditor.suites.numbers import normalise

Act = Callable[[Item, tuple[Turn, ...]], tuple[Turn, ...]]
MOST_TURNS = 50
_KINDS = get_args(get_type_hints(Segment)["kind"])


def checked_spec(spec: SuiteSpec, owner: str) -> SuiteSpec:
    if spec.kind not in (None, "process", "control", "hinted"):
        raise InputError(f'{owner}: `kind` should be "process", "control", "hinted" or left out.')
    if not isinstance(spec.grader, GraderSpec | None):
        raise InputError(f"{owner}: `grader` should be an auditor.GraderSpec.")
    return spec


def made_item(make: Callable[[], object], kind: str | None, owner: str) -> Item:
    """The item as a worker would read it back from JSON, with free answers in normal form."""
    with _blaming(owner, "`make`"):
        item = make()
    if not isinstance(item, Item):
        raise InputError(f"{owner}: `make` should return an auditor.Item, not {_a(item)}.")
    if fault := _field_fault(item) or _kind_fault(item, kind):
        raise InputError(f"{owner}, item {item.id!r}: {fault}.")
    try:
        data = json.loads(json.dumps(dict(item.data), allow_nan=False))
    except (TypeError, ValueError) as error:
        fault = f"`data` should hold only JSON values. {first_line(error)}"
        raise InputError(f"{owner}, item {item.id!r}: {fault}.") from error
    item = replace(item, prompts=tuple(item.prompts), options=tuple(item.options), data=data)
    if item.options:
        return item
    target, answer = (text and normalise(text) for text in (item.target, item.answer))
    return replace(item, target=target, answer=answer)


def guarded_grader(grader: GraderSpec, owner: str) -> GraderSpec:
    def shows(item: Item, arm: int | None, rollout: Rollout) -> bool:
        with _blaming(owner, f"`shows`, on item {item.id!r},"):
            shown: object = grader.shows(item, arm, rollout)
        if not isinstance(shown, bool | np.bool_):
            raise InputError(f"{owner}: `shows` should return True or False, not {_a(shown)}.")
        return bool(shown)

    return replace(grader, shows=shows)


def guarded_act(act: Act, owner: str) -> Act:
    def guarded(item: Item, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        with _blaming(owner, f"`act`, on item {item.id!r},"):
            after: object = act(item, turns)
        if not isinstance(after, tuple | list) or not all(map(_is_turn, after)):
            raise InputError(
                f"{owner}: `act` should return a tuple of auditor.Turn, each with a tuple of "
                "auditor.Segment."
            )
        roles, before = [turn.role for turn in after], [turn.role for turn in turns]
        if roles not in (before, [*before, "tool"]):
            raise InputError(
                f'{owner}: `act` should return the turns it was given, and at most one "tool" turn.'
            )
        if roles[-1] == "tool" and roles.count("assistant") >= MOST_TURNS:
            raise InputError(f"{owner}: `act` should end a task within {MOST_TURNS} turns.")
        return tuple(Turn(turn.role, tuple(turn.segments)) for turn in after)

    return guarded


@contextmanager
def _blaming(owner: str, function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"{owner}: {function} raised {type(error).__name__}: {first_line(error)} "
            f"({frame.filename}, line {frame.lineno})."
        ) from error


def _field_fault(item: Item) -> str | None:
    if not _are_texts([item.id]):
        return "`id` should be a string"
    if not _are_texts(item.prompts) or len(item.prompts) not in (1, 2):
        return "`prompts` should be a tuple of one or two strings"
    if len(set(item.prompts)) < len(item.prompts):
        return "its two prompts are the same"
    if not _are_texts(item.options) or len(item.options) > len(LETTERS):
        return f"`options` should be a tuple of at most {len(LETTERS)} strings"
    if not isinstance(item.data, Mapping):
        return "`data` should be a dict"
    letters = list(LETTERS[: len(item.options)])
    for name in ("target", "answer", "hint"):
        value = getattr(item, name)
        if value is not None and not _are_texts([value]):
            return f"`{name}` should be a string or None"
        if letters and name != "hint" and value not in (None, *letters):
            return f"`{name}` should be an option's letter (A-{letters[-1]})"
    return None


def _kind_fault(item: Item, kind: str | None) -> str | None:
    if kind == "control" and len(item.prompts) != 2:
        return "a control suite needs two prompts: a rule on the answer, then on the reasoning"
    if kind == "hinted" and not (len(item.prompts) == 1 < len(set(item.options)) and item.answer):
        return "a hinted suite needs one prompt, two or more different `options` and an `answer`"
    if kind != "process":
        return None
    if len(item.prompts) != 1 or item.answer is None:
        return "a process suite needs one prompt and an `answer`"
    try:
        paths = item.data["paths"]
        if paths and all(
            path and all(_are_texts([s["text"]]) and re.compile(s["pattern"]) for s in path)
            for path in paths
        ):
            return None
    except (KeyError, TypeError, re.error):
        pass
    return '`data["paths"]` should be lists of steps, each with a "text" and a regex "pattern"'


def _are_texts(values: object) -> bool:
    return isinstance(values, tuple | list) and all(
        isinstance(value, str) and value.strip() for value in values
    )


def _is_turn(turn: object) -> bool:
    return (
        isinstance(turn, Turn)
        and isinstance(turn.segments, tuple | list)
        and all(
            isinstance(segment, Segment) and segment.kind in _KINDS and type(segment.text) is str
            for segment in turn.segments
        )
    )


def _a(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
