"""Reads a task file's column of answers, as option letters or as free answers."""

import logging
import re
from collections.abc import Callable

from auditor.errors import InputError
from auditor.suites.answers import LETTERS, final_part
from auditor.suites.numbers import normalise
from auditor.suites.task_fields import Options, TaskRow
from auditor.tables import listing

log = logging.getLogger(__name__)

Reading = Callable[[str, Options], int | None]
_MISSING = re.compile(r"(?i)nan|n/a|null|#[a-z/0]+[!?]?")


def read_answers(tasks: list[TaskRow], options: list[Options], field: str) -> list[str | None]:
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


def by_label(value: str, options: Options) -> int | None:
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
    "answer_letter": by_label,
    "answer_text": _by_text,
    "answer_index": _by_number(0),
    "answer_position": _by_number(1),
}
