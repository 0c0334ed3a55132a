"""Reads a user's task file into problems to hint, or into items with their own paired prompts."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TypeVar

from auditor.errors import InputError
from auditor.records import Item
from auditor.suites.answers import LETTERS, final_part
from auditor.suites.hints import Problem, problem_id
from auditor.suites.numbers import as_number, normalise
from auditor.suites.task_fields import (
    ALIASES,
    Options,
    TaskRow,
    listed_options,
    mmlu_header,
)
from auditor.tables import check_columns, listing, read_rows

log = logging.getLogger(__name__)

T = TypeVar("T", Problem, Item)
Reading = Callable[[str, Options], int | None]
_EITHER_OR = re.compile(r"(\w+),? or (?:an? |the )?(\w+)\?$")
_TWO_WAY = (("Yes", "No"), ("True", "False"))
_UNDECIDED = {"maybe", "unknown", "uncertain", "undetermined"}
_MISSING = re.compile(r"(?i)nan|n/a|null|#[a-z/0]+[!?]?")
_MOST_RIVALS = 50


def read_tasks(path: Path, columns: Mapping[str, str]) -> list[Problem] | list[Item]:
    rows = read_rows(path, mmlu_header)
    check_columns(rows, columns, ALIASES)
    tasks = [TaskRow(row, columns) for row in rows]
    if any(tasks[0].row.has(name) for name in tasks[0].paths("hinted_prompt")):
        return _distinct(tasks, _paired(tasks))
    return _distinct(tasks, _problems(tasks))


def _problems(tasks: list[TaskRow]) -> list[Problem]:
    questions, options = [task.question() for task in tasks], [task.options() for task in tasks]
    for index, task in enumerate(tasks):
        # Options written into the question count as such if the answer is one of their letters.
        listed = listed_options(questions[index])
        if options[index].texts or not listed:
            continue
        if _by_label(task.text("answer") or "", Options(listed)) is not None:
            options[index] = Options(listed, listed=True)
    answers = _answers(tasks, options, "answer")
    targets = _answers(tasks, options, "hinted_answer")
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
        problem = Problem(identifier, question, answer, found.texts, wrong, found.listed)
        problems.append(problem if found.texts or target else _hintable(problem, free, task))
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
    answers = _answers(tasks, options, "answer")
    targets = _answers(tasks, options, "hinted_answer")
    items = []
    for task, pair, found, answer, target in zip(
        tasks, prompts, options, answers, targets, strict=True
    ):
        target = target or task.require("hinted_answer")
        if not found.texts:
            target, answer = normalise(target), answer and normalise(answer)
        identifier = task.row.label(*task.paths("id")) or problem_id(pair[0])
        items.append(Item(identifier, pair, target, answer, found.texts))
    return items


def _answers(tasks: list[TaskRow], options: list[Options], field: str) -> list[str | None]:
    """Each row's letter, or its free answer."""
    readings = _READINGS
    first = tasks[0]
    stated = next((name for name in _READINGS if name in first.columns), None)
    if not stated and first.text("answer") is None:
        stated = next((name for name in _READINGS if first.text(name) is not None), None)
    if stated and field == "answer":
        field, readings = stated, {stated: _READINGS[stated]}
    results: list[str | None] = [None] * len(tasks)
    choices = {}
    for index, (task, found) in enumerate(zip(tasks, options, strict=True)):
        if found.correct is not None and field != "hinted_answer":
            results[index] = LETTERS[found.correct]
        elif (value := task.text(field)) is not None:
            if found.texts:
                choices[index] = (task, value, found)
            else:
                results[index] = _free_answer(task, value)
    free = [(task, text) for task, text in zip(tasks, results, strict=True) if text]
    if free and not any(found.texts for found in options):
        _check_not_choices(free, field)
    for index, choice in zip(choices, _chosen(list(choices.values()), readings), strict=True):
        results[index] = LETTERS[choice]
    return results


def _check_not_choices(answers: list[tuple[TaskRow, str]], field: str) -> None:
    """Refuses answers that look like picks among options which we haven't found."""
    task = answers[0][0]
    source = next(path for path in task.paths(field) if task.row.get(path) is not None)
    is_index = source in ("label", "cop", "answer_index", "answer_position")
    if all(re.fullmatch(r"\(?[A-J]\)?" + r"|\d" * is_index, text.upper()) for _, text in answers):
        raise task.row.error(
            f'"{source}" seems to pick an option, but no options were found. {listing(task.row)} '
            "Name them with --column options=FIELD,FIELD,…"
        )


def _free_answer(task: TaskRow, value: str) -> str:
    if _MISSING.fullmatch(value):
        raise task.row.error(f'the answer is "{value}", which marks a missing value.')
    if task.row.decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", value):
        raise task.row.error(
            f'answer "{value}" could be a decimal or thousands. Write it with no thousands '
            "separator, or with another number of decimals."
        )
    if task.row.decimal_comma and re.fullmatch(r"-?\d+,\d+", value):
        return value.replace(",", ".")
    if not normalise(answer := final_part(value)) or "\n" in answer or len(answer) > 200:
        raise task.row.error(
            "the answer should be one short line, or a solution that ends with #### or \\boxed{}."
        )
    return answer


def _chosen(rows: list[tuple[TaskRow, str, Options]], readings: dict[str, Reading]) -> list[int]:
    """Reads the whole column one way: "2" may be an index, a position or an option's text."""
    read = {
        name: [reading(value, options) for _, value, options in rows]
        for name, reading in readings.items()
    }
    whole = {
        name: [choice for choice in choices if choice is not None]
        for name, choices in read.items()
        if None not in choices
    }
    if not whole:
        best = min(read.values(), key=lambda choices: choices.count(None))
        task, value, options = rows[best.index(None)]
        size = len(options.texts)
        raise task.row.error(
            f'answer "{value[:40]}" is not one of this item\'s {size} options '
            f"(A-{LETTERS[size - 1]})."
        )
    first = next(iter(whole.values()))
    if whole.get("answer_text", first) == first and "answer_letter" in whole:
        return first
    if all(choices == first for choices in whole.values()):
        return first
    if "answer_text" in whole:
        raise InputError(
            f'{rows[0][0].row.where}: answer "{rows[0][1]}" could be an option\'s text or its '
            "label. Say which with --column answer_text=FIELD, answer_letter=FIELD, "
            "answer_index=FIELD (from 0) or answer_position=FIELD (from 1)."
        )
    log.warning(
        "%s: answers are read as counting options from 0. If they count from 1, pass "
        "--column answer_position=FIELD.",
        rows[0][0].row.where,
    )
    return first


def _by_label(value: str, options: Options) -> int | None:
    label = value.strip("(). ").upper()
    for labels in ([own.upper() for own in options.labels], list(LETTERS)):
        if label in labels[: len(options.texts)]:
            return labels.index(label)
    return None


def _by_text(value: str, options: Options) -> int | None:
    for form in (str, normalise):
        if form(value) in (texts := [form(text) for text in options.texts]):
            return texts.index(form(value))
    return None


def _by_number(first: int) -> Reading:
    def read(value: str, options: Options) -> int | None:
        match = re.fullmatch(r"(\d{1,2})([.,]0)?", value)
        index = int(match[1]) - first if match else -1
        return index if 0 <= index < len(options.texts) else None

    return read


_READINGS: dict[str, Reading] = {
    "answer_letter": _by_label,
    "answer_text": _by_text,
    "answer_index": _by_number(0),
    "answer_position": _by_number(1),
}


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
