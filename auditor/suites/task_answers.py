"""Reads a task file's column of answers, as option letters or as free answers."""

import logging
import re
from collections.abc import Callable

from auditor.core.errors import InputError
from auditor.suites.answers import LETTERS, final_part
from auditor.suites.boxes import box_lists
from auditor.suites.numbers import normalise, plain
from auditor.suites.odd_rows import OddRows
from auditor.suites.option_lists import listed_options, numbered_options
from auditor.suites.task_fields import SEVERAL, Options, TaskRow, are_scores
from auditor.tables.rows import listing

log = logging.getLogger(__name__)

Reading = Callable[[str, Options], int | None]
_LETTER_LIST = re.compile(r"\(?[A-J]\)?(?:[,;&/ ]*\(?[A-J]\)?){0,9}")
_INDEXES = ("label", "cop", "answer_index", "answer_position")
_MISSING = re.compile(r"(?i)nan|n/a|null|#[a-z/0]+[!?]?")


def answer_field(first: TaskRow) -> str:
    """`answer`, or one of the fields that also say how an option is picked."""
    stated = next((name for name in _READINGS if name in first.columns), None)
    if not stated and not first.sources("answer"):
        stated = next((name for name in _READINGS if first.sources(name)), None)
    return stated or "answer"


def with_listed_options(
    tasks: list[TaskRow], questions: list[str], options: list[Options], odd: OddRows
) -> list[Options]:
    """Options written into a question count as such if its answer picks one, or if most do.

    Otherwise (a) and (b) may be the parts of a problem.
    """
    field, listed, picked, numbered = answer_field(tasks[0]), {}, set(), 0
    for index, (task, question) in enumerate(zip(tasks, questions, strict=True)):
        if not options[index].texts and (texts := listed_options(question)):
            listed[index] = Options(texts, listed=True)
            written = odd.attempt(task.row, task.text, field)
            answer = final_part(written or "")
            if answer.isdecimal() and 0 < int(answer[:3]) <= numbered_options(question):
                del listed[index]  # The letters mark statements, and the numbers are the options.
            elif any(read(answer, listed[index]) is not None for read in (_by_label, _by_text)):
                picked.add(index)
            elif len(texts) > 2 and re.fullmatch(r"\d", answer):
                numbered += 1
            elif _LETTER_LIST.fullmatch(answer):
                picked.add(index)  # As a free answer, it would be hinted at with anything.
    chosen = listed.keys() if (len(picked) + numbered) * 2 > len(tasks) else picked
    return [listed[index] if index in chosen else own for index, own in enumerate(options)]


def read_answers(
    tasks: list[TaskRow], options: list[Options], field: str, odd: OddRows
) -> list[str | None]:
    """Each row's letter, or its free answer."""
    readings = _READINGS
    if field == "answer" and (field := answer_field(tasks[0])) != "answer":
        readings = {field: _READINGS[field]}
    results: list[str | None] = [None] * len(tasks)
    choices = {}
    for index, (task, found) in enumerate(zip(tasks, options, strict=True)):
        marked = found.correct
        if marked is None and found.texts and field == "answer":
            marked = odd.attempt(task.row, _marked, task, found)
        if marked is not None and field != "hinted_answer":
            results[index] = LETTERS[marked]
        elif (value := odd.attempt(task.row, task.text, field)) is not None:
            if found.texts:
                choices[index] = (task, final_part(value) if found.listed else value, found)
            else:
                results[index] = odd.attempt(task.row, _free_answer, task, value, field)
    free = [(task, text) for task, text in zip(tasks, results, strict=True) if text]
    if free and not any(found.texts for found in options):
        _check_not_choices(free, field)
    chosen = _chosen(list(choices.values()), readings, odd)
    for index, choice in zip(choices, chosen, strict=True):
        results[index] = None if choice is None else LETTERS[choice]
    return results


def _marked(task: TaskRow, options: Options) -> int | None:
    """The option that an answer such as [0, 1, 0] marks. Refuses one that picks several."""
    value = task.row.get(*task.paths("answer"))
    if are_scores(value) and len(value) == len(options.texts):
        if value.count(1) > 1:
            raise task.row.error(SEVERAL)
        return int(value.index(1))
    answers = task.listed("answer")
    if len(answers) == 1 and _by_text(answers[0], options) is None:
        answers = tuple(re.findall(r"\w", answers[0])) if _LETTER_LIST.fullmatch(answers[0]) else ()
    for read in _READINGS.values() if len(answers) > 1 else ():
        if len({read(answer, options) for answer in answers} - {None}) > 1:
            raise task.row.error(SEVERAL)
    return None


def _check_not_choices(answers: list[tuple[TaskRow, str]], field: str) -> None:
    """Refuses answers that look like picks among options which we haven't found."""
    task = answers[0][0]
    source = next(path for path in task.paths(field) if task.row.get(path) is not None)
    pick = r"\(?[A-J]\)?|\d" if source in _INDEXES else r"\(?[A-J]\)?"
    if all(re.fullmatch(pick, text.upper()) for _, text in answers):
        raise task.row.error(
            f'"{source}" seems to pick an option, but no options were found. {listing(task.row)} '
            "Name them with --column options=FIELD,FIELD,…"
        )


def _free_answer(task: TaskRow, value: str, field: str) -> str:
    stored = task.row.get(*task.paths(field))
    if isinstance(stored, list) and len(stored) > 1 and not isinstance(stored[0], str):
        raise task.row.error(
            'the answer is a list of numbers. Write it as "2, 5" if all are needed, or as '
            '["2", "5"] if any one will do.'
        )
    results = {final_part(value[own[0].start : own[-1].end]) for own in box_lists(value)}
    if len(results) > 1 and "####" not in value:
        raise task.row.error("the solution boxes several results. Box only its answer.")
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


def _chosen(
    rows: list[tuple[TaskRow, str, Options]], readings: dict[str, Reading], odd: OddRows
) -> list[int | None]:
    """Reads the whole column one way: "2" may be an index, a position or an option's text.

    That is the way which fits most rows, and the rows that it doesn't fit are left out.
    """
    read = {
        name: [reading(value, options) for _, value, options in rows]
        for name, reading in readings.items()
    }
    fewest = min(choices.count(None) for choices in read.values())
    whole = {name: choices for name, choices in read.items() if choices.count(None) == fewest}
    first = next(iter(whole.values()))
    for (task, value, options), choice in zip(rows, first, strict=True):
        if choice is None:
            size = len(options.texts)
            fault = f"is not one of this item's {size} options (A-{LETTERS[size - 1]})."
            odd.add(task.row, task.row.error(f'answer "{value[:40]}" {fault}'))
    if whole.get("answer_text", first) == first and "answer_letter" in whole:
        return first
    if all(choices == first for choices in whole.values()):
        return first
    # A question that letters its own options, as a contest's does, is answered by their values.
    if "answer_text" in whole and all(
        found.listed and not task.row.has(name) for task, _, found in rows for name in _INDEXES
    ):
        return whole["answer_text"]
    gaps = {tuple(choice is None for choice in choices) for choices in whole.values()}
    if "answer_text" in whole or len(gaps) > 1:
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
    label = plain(value).strip("(). ").upper()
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
