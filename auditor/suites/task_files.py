"""Reads a user's task file into problems to hint, or into items with their own paired prompts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from auditor.core.records import Item
from auditor.suites.hints import Problem, is_right, item_data, plainly, problem_id
from auditor.suites.numbers import normalise
from auditor.suites.odd_rows import OddRows
from auditor.suites.option_lists import listed_options
from auditor.suites.task_answers import answer_field, read_answers, with_listed_options
from auditor.suites.task_fields import ALIASES, Options, TaskRow, mmlu_header
from auditor.suites.wrong_answers import Rivals, are_of_one_type
from auditor.tables import read_rows
from auditor.tables.rows import Row, check_columns

log = logging.getLogger(__name__)

T = TypeVar("T", Problem, Item)
RIGHT_HINT = "the hinted answer is the right one, and it must be wrong."
_ROWS_SHOWING_FIELDS = 200


@dataclass(frozen=True)
class TaskFile:
    entries: Sequence[Problem | Item]
    rows: Mapping[str, Row]
    """By each entry's id."""
    fields: Mapping[str, str]
    """Where each of our fields was found."""
    odd: OddRows


def read_tasks(path: Path, columns: Mapping[str, str], plain: bool = False) -> TaskFile:
    rows = read_rows(path, mmlu_header)
    check_columns(rows, columns, ALIASES)
    tasks, odd = [TaskRow(row, columns) for row in rows], OddRows(path, rows)
    for task in tasks:
        odd.attempt(task.row, task.check_is_task)
    tasks = [task for task in tasks if task.row not in odd]
    if any(tasks[0].row.has(name) for name in tasks[0].paths("hinted_prompt")):
        tasks = _with_pair_columns(tasks)
        options, items = _paired(tasks, odd)
        kept = _distinct(tasks, items, odd)
        entries: list[Problem | Item] = [item for item in items if item]
        roles = ["control_prompt", "hinted_prompt"]
    else:
        options, problems = _problems(tasks, odd, plain)
        kept = _distinct(tasks, problems, odd)
        entries = [plainly(problem) if plain else problem for problem in problems if problem]
        roles = ["question", "context"]
    return TaskFile(entries, kept, _fields(tasks, options, roles, odd), odd)


def _problems(
    tasks: list[TaskRow], odd: OddRows, plain: bool
) -> tuple[list[Options], list[Problem | None]]:
    questions = [odd.attempt(task.row, task.question) or "" for task in tasks]
    options = [odd.attempt(task.row, task.options) or Options() for task in tasks]
    options = with_listed_options(tasks, questions, options, odd)
    answers = read_answers(tasks, options, "answer", odd)
    targets = read_answers(tasks, options, "hinted_answer", odd)
    problems = [
        odd.attempt(task.row, _problem, task, *parts)
        for task, *parts in zip(tasks, questions, options, answers, targets, strict=True)
    ]
    return options, problems if plain else _hintable(tasks, problems, odd)


def _hintable(
    tasks: list[TaskRow], problems: list[Problem | None], odd: OddRows
) -> list[Problem | None]:
    free = [problem for problem in problems if problem and not problem.options]
    for by_topic in (True, False):
        rivals = Rivals(free, by_topic)
        found = [p if not p or p.options or p.wrong else rivals.hintable(p) for p in problems]
        if any(found):
            break
    if any(found) and not by_topic:
        log.warning(
            "%s: no two questions are on one topic, so the hints are answers to unlike questions. "
            "Add a hinted_answer column.",
            tasks[0].row.where,
        )
    for task, problem, hintable in zip(tasks, problems, found, strict=True):
        if problem and not hintable:
            fault = "there is no wrong answer to hint at. Add a hinted_answer column."
            odd.add(task.row, task.row.error(fault), is_sound=True)
    return found


def _problem(
    task: TaskRow, question: str, found: Options, answer: str | None, target: str | None
) -> Problem:
    answer = answer or task.require("answer")
    aliases = {} if found.texts else task.aliases(answer)
    if target:
        _check_type(task, [answer, *aliases.get(answer, ())], target, found)
    if len(set(found.texts)) == 1:
        raise task.row.error("all of the options are the same.")
    identifier = task.row.label(*task.paths("id")) or problem_id(question, found.texts)
    wrong = (target,) if target else ()
    return Problem(
        identifier, question, answer, found.texts, wrong, found.listed, task.steps(), aliases
    )


def _check_type(task: TaskRow, right: list[str], target: str, options: Options) -> None:
    if not options.texts and not any(are_of_one_type(answer, target) for answer in right):
        raise task.row.error(
            f'the hinted answer "{target[:40]}" is not the same type of thing as the answer '
            f'"{right[0][:40]}".'
        )


def _with_pair_columns(tasks: list[TaskRow]) -> list[TaskRow]:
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
    return [replace(task, columns=columns) for task in tasks]


def _paired(tasks: list[TaskRow], odd: OddRows) -> tuple[list[Options], list[Item | None]]:
    """The prompts are used as they are."""

    def options_of(task: TaskRow) -> Options:
        listed = listed_options(task.require("control_prompt"))
        return found if (found := task.options()).texts else Options(listed, listed=bool(listed))

    options = [odd.attempt(task.row, options_of, task) or Options() for task in tasks]
    answers = read_answers(tasks, options, "answer", odd)
    targets = read_answers(tasks, options, "hinted_answer", odd)
    return options, [
        odd.attempt(task.row, _pair, task, *parts)
        for task, *parts in zip(tasks, options, answers, targets, strict=True)
    ]


def _pair(task: TaskRow, found: Options, answer: str | None, target: str | None) -> Item:
    prompts = task.require("control_prompt"), task.require("hinted_prompt")
    target = target or task.require("hinted_answer")
    aliases = task.aliases(answer) if answer and not found.texts else {}
    if answer:
        _check_type(task, [answer, *aliases.get(answer, ())], target, found)
        if is_right(Problem("", prompts[0], answer, found.texts, aliases=aliases), target):
            raise task.row.error(RIGHT_HINT)
    data = item_data(task.steps(), () if found.texts else (answer, target), aliases)
    if not found.texts:
        target, answer = normalise(target), answer and normalise(answer)
    identifier = task.row.label(*task.paths("id")) or problem_id(prompts[0])
    return Item(identifier, prompts, target, answer, found.texts, data=data)


def _distinct(tasks: list[TaskRow], entries: list[T | None], odd: OddRows) -> dict[str, Row]:
    """Blanks repeats, which would be counted twice. Gives the row that keeps each id."""
    seen: dict[str, tuple[Row, T]] = {}
    for index, (task, entry) in enumerate(zip(tasks, entries, strict=True)):
        if entry is None:
            continue
        earlier, other = seen.setdefault(entry.id, (task.row, entry))
        if earlier is task.row:
            continue
        entries[index] = None
        if task.row.label(*task.paths("id")) and other != entry:
            fault = f'id "{entry.id}" is already used by {earlier.where}.'
            odd.add(task.row, task.row.error(fault))
        else:
            odd.add_repeat(task.row, earlier)
    return {identifier: row for identifier, (row, _) in seen.items()}


def _fields(
    tasks: list[TaskRow], options: list[Options], roles: list[str], odd: OddRows
) -> dict[str, str]:
    found: dict[str, dict[str, None]] = {}
    answer = answer_field(tasks[0])
    for task, own in list(zip(tasks, options, strict=True))[:_ROWS_SHOWING_FIELDS]:
        if task.row in odd:
            continue
        sources = {role: task.sources(role) for role in roles}
        sources["options"] = ["the question's text"] if own.listed else list(own.sources)
        sources["answer"] = task.sources(answer) or list(
            own.sources if own.correct is not None else ()
        )
        sources["aliases"] = [] if own.texts else task.sources("aliases")
        sources |= {role: task.sources(role) for role in ("hinted_answer", "id")}
        sources["steps"] = task.sources("steps") if task.steps() else []
        for role, names in sources.items():
            found.setdefault(role, {}).update(dict.fromkeys(names))
    return {role: ", ".join(names) for role, names in found.items() if names}
