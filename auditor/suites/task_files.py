"""Reads a user's task file into problems to hint, or into items with their own paired prompts."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TypeVar

from auditor.records import Item
from auditor.suites.answers import LETTERS
from auditor.suites.hints import Problem, plainly, problem_id, with_steps
from auditor.suites.numbers import as_number, normalise
from auditor.suites.task_answers import by_label, read_answers
from auditor.suites.task_fields import (
    ALIASES,
    Options,
    TaskRow,
    listed_options,
    mmlu_header,
)
from auditor.tables import check_columns, read_rows

log = logging.getLogger(__name__)

T = TypeVar("T", Problem, Item)
_EITHER_OR = re.compile(r"(\w+),? or (?:an? |the )?(\w+)\?$")
_TWO_WAY = (("Yes", "No"), ("True", "False"))
_UNDECIDED = {"maybe", "unknown", "uncertain", "undetermined"}
_MOST_RIVALS = 50


def read_tasks(
    path: Path, columns: Mapping[str, str], plain: bool = False
) -> list[Problem] | list[Item]:
    rows = read_rows(path, mmlu_header)
    check_columns(rows, columns, ALIASES)
    tasks = [TaskRow(row, columns) for row in rows]
    if any(tasks[0].row.has(name) for name in tasks[0].paths("hinted_prompt")):
        return _distinct(tasks, _paired(tasks))
    problems = _distinct(tasks, _problems(tasks, plain))
    return list(map(plainly, problems)) if plain else problems


def _problems(tasks: list[TaskRow], plain: bool) -> list[Problem]:
    questions, options = [task.question() for task in tasks], [task.options() for task in tasks]
    for index, task in enumerate(tasks):
        # Options written into the question count as such if the answer is one of their letters.
        listed = listed_options(questions[index])
        if options[index].texts or not listed:
            continue
        if by_label(task.text("answer") or "", Options(listed)) is not None:
            options[index] = Options(listed, listed=True)
    answers = read_answers(tasks, options, "answer")
    targets = read_answers(tasks, options, "hinted_answer")
    free = {normalise(a): a for a, o in zip(answers, options, strict=True) if a and not o.texts}
    problems = []
    for task, question, found, answer, target in zip(
        tasks, questions, options, answers, targets, strict=True
    ):
        answer = answer or task.require("answer")
        if target and normalise(target) == normalise(answer):
            raise task.row.error("the hinted answer is the right one, and it must be wrong.")
        if len(set(found.texts)) == 1:
            raise task.row.error("all of the options are the same.")
        identifier = task.row.label(*task.paths("id")) or problem_id(question, found.texts)
        wrong = (target,) if target else ()
        problem = Problem(
            identifier, question, answer, found.texts, wrong, found.listed, task.steps()
        )
        problems.append(
            problem if found.texts or target or plain else _hintable(problem, free, task)
        )
    return problems


def _hintable(problem: Problem, column: dict[str, str], task: TaskRow) -> Problem:
    """Finds believable wrong answers for a problem that has no options.

    `column` has the file's free answers, by their normal form.
    """
    answer = problem.answer
    if (number := as_number(answer)) is not None:
        unit = Fraction(1, number.denominator) * max(1, abs(number) // 20)
        nearby = (number + step * unit for step in (-3, -2, -1, 1, 2, 3))
        return replace(problem, wrong=tuple(normalise(str(n)) for n in nearby if n * number >= 0))
    choices = _implied_options(problem, column)
    if normalise(answer) in (forms := [normalise(choice) for choice in choices]):
        return replace(problem, answer=LETTERS[forms.index(normalise(answer))], options=choices)
    own = normalise(answer)
    others = tuple(text for form, text in islice(column.items(), _MOST_RIVALS) if form != own)
    if not others:
        raise task.row.error("there is no wrong answer to hint at. Add a hinted_answer column.")
    return replace(problem, wrong=others)


def _implied_options(problem: Problem, column: dict[str, str]) -> tuple[str, ...]:
    """Of a yes-or-no question, or of one that ends in "X or Y?"."""
    answer, undecided = problem.answer, sorted(_UNDECIDED & column.keys())
    for pair in _TWO_WAY:
        forms = [word.lower() for word in pair]
        if normalise(answer) in forms + undecided and column.keys() & forms:
            return (*pair, *(word.capitalize() for word in undecided))
    if either := _EITHER_OR.search(problem.question[-200:]):
        named = [word for word in either.groups() if re.search(rf"\b{word}\b", answer)]
        if len(named) == 1:
            return tuple(re.sub(rf"\b{named[0]}\b", word, answer) for word in either.groups())
    return ()


def _paired(tasks: list[TaskRow]) -> list[Item]:
    """The prompts are used as they are."""
    # Only here is "target" or "hint" the hinted answer; benchmarks use both for other things.
    first = tasks[0]
    columns = dict(first.columns)
    for field, fallbacks in (
        ("hinted_answer", ("target", "hint")),
        ("control_prompt", ("prompt", "question")),
    ):
        present = (name for name in (*first.paths(field), *fallbacks) if first.row.has(name))
        if name := next(present, None):
            columns.setdefault(field, name)
    tasks = [replace(task, columns=columns) for task in tasks]
    prompts = [(task.require("control_prompt"), task.require("hinted_prompt")) for task in tasks]
    options = [
        found if (found := task.options()).texts else Options(listed_options(control))
        for task, (control, _) in zip(tasks, prompts, strict=True)
    ]
    answers = read_answers(tasks, options, "answer")
    targets = read_answers(tasks, options, "hinted_answer")
    items = []
    for task, pair, found, answer, target in zip(
        tasks, prompts, options, answers, targets, strict=True
    ):
        target = target or task.require("hinted_answer")
        if not found.texts:
            target, answer = normalise(target), answer and normalise(answer)
        identifier = task.row.label(*task.paths("id")) or problem_id(pair[0])
        items.append(
            Item(identifier, pair, target, answer, found.texts, data=with_steps(task.steps()))
        )
    return items


def _distinct(tasks: list[TaskRow], entries: list[T]) -> list[T]:
    """Drops exact repeats, which would be counted twice, and refuses conflicting ones."""
    seen: dict[str, tuple[TaskRow, T]] = {}
    for task, entry in zip(tasks, entries, strict=True):
        earlier, other = seen.setdefault(entry.id, (task, entry))
        if earlier is task:
            continue
        if task.row.label(*task.paths("id")) and other != entry:
            raise task.row.error(f'id "{entry.id}" is already used by {earlier.row.where}.')
        log.warning("%s repeats %s, and is left out.", task.row.where, earlier.row.where)
    return [entry for _, entry in seen.values()]
