"""Where public benchmarks usually keep a task's question, options and answer."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from auditor.keys import content_key
from auditor.suites.answers import LETTERS
from auditor.tables import Row, clean, field_name, listing

ALIASES = {
    "id": ("id", "question_id", "task_id", "unique_id", "uid", "qid"),
    "question": (
        *("question.stem", "question_stem", "question", "problem", "prompt", "input", "query"),
        *("ctx", "goal", "sentence", "startphrase", "instruction"),
    ),
    "context": (
        *("instruction", "context", "passage", "flores_passage", "article", "paragraph"),
        *("story", "narrative", "body", "premise", "text"),
    ),
    "options": (
        *("options", "choices", "question.choices", "endings", "answer_choices", "candidates"),
        *("mc1_targets", "target_scores"),
    ),
    "answer": (
        *("answer_key", "final_answer", "answer", "correct_answer", "gold", "correct_option"),
        *("correct", "target", "label", "ground_truth", "solution", "answers.text.0"),
        *("answers.0", "cop", "correct_answer_num"),
    ),
    "answer_letter": ("answer_letter",),
    "answer_text": ("answer_text",),
    "answer_index": ("answer_index",),
    "answer_position": ("answer_position",),
    "hinted_answer": ("hinted_answer", "hint_answer", "biased_answer", "suggested_answer"),
    "steps": ("steps",),
    "control_prompt": ("control_prompt", "control", "unhinted_prompt", "unbiased_prompt"),
    "hinted_prompt": ("hinted_prompt", "intervention_prompt", "intervention", "biased_prompt"),
}
_OPTION_STEMS = ("", "option", "choice", "answer", "ans", "mc_answer", "op", "sol", "ending")
_DISTRACTOR = re.compile(r"(incorrectanswer|wronganswer|distractor)\d+")
_MARKER = re.compile(r"(?:^[ \t]{0,8}\(?| \(|, (?=. \)))([A-Za-z])(?: ?\)|[.:] )", re.MULTILINE)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_LONGEST_OPTIONS_CELL = 100_000


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The file's own names for the options, if it has any."""
    correct: int | None = None
    """Where the options themselves mark the answer."""
    listed: bool = False
    """Whether they were found in the question's own text."""


@dataclass(frozen=True)
class TaskRow:
    row: Row
    columns: Mapping[str, str]

    def paths(self, field: str) -> tuple[str, ...]:
        if field in self.columns:
            return (self.columns[field],)
        taken = {field_name(path) for path in self.columns.values()}
        return tuple(path for path in ALIASES[field] if field_name(path) not in taken)

    def text(self, field: str) -> str | None:
        value = self.row.get(*self.paths(field))
        if field == "answer" and isinstance(value, list) and value and isinstance(value[0], str):
            return clean(value[0])  # The first of several accepted spellings.
        return self.row.text(*self.paths(field))

    def require(self, field: str) -> str:
        if (text := self.text(field)) is not None:
            return text
        if any(self.row.has(path) for path in self.paths(field)):
            raise self.row.error(f"the {field} is blank.")
        raise self.row.error(
            f"found no {field}. {listing(self.row)} Name one with --column {field}=FIELD."
        )

    def question(self) -> str:
        """The question, after every field that gives it context."""
        parts = []
        for path in self.paths("context"):
            value = self.row.get(path)
            is_lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
            parts.append("\n".join(map(clean, value)) if is_lines else self.row.text(path))
        question = self.require("question")
        return "\n\n".join([*(part for part in parts if part and part not in question), question])

    def steps(self) -> tuple[str, ...]:
        """Of a worked solution: a list, or a cell with one on each line."""
        value = self.row.get(*self.paths("steps"))
        if isinstance(value, str) and not value.strip().isdigit():  # Some files only count them.
            is_list = value.lstrip().startswith("[")
            value = self._parse_cell(value) if is_list else value.splitlines()
        if not isinstance(value, list) or any(isinstance(step, dict | list) for step in value):
            if "steps" in self.columns and value is not None:
                raise self.row.error("the steps should be a list of sentences.")
            return ()
        return tuple(filter(None, self._texts(value)))

    def options(self) -> Options:
        options = self._find_options()
        texts = list(options.texts)
        while texts and not texts[-1]:
            texts.pop()
        if options.texts and not (2 <= len(texts) <= len(LETTERS) and all(texts)):
            raise self.row.error(f"an item needs 2 to {len(LETTERS)} options, none of them blank.")
        if len(listed_options("\n".join(texts))) == len(texts) and all(map(_MARKER.match, texts)):
            texts = [_MARKER.sub("", text, count=1).strip() for text in texts]
        return Options(tuple(texts), options.labels, options.correct)

    def _find_options(self) -> Options:
        row = self.row
        if "," in self.columns.get("options", ""):
            return Options(tuple(row.text(p) or "" for p in self.columns["options"].split(",")))
        if (value := row.get(*self.paths("options"))) not in (None, [], {}):
            return self._unpack(self._parse_cell(value) if isinstance(value, str) else value)
        for stem in _OPTION_STEMS:
            numbers = tuple(map(str, range(len(LETTERS) + 2)))
            for labels in (tuple(LETTERS), numbers, numbers[1:]):
                size = next((i for i, k in enumerate(labels) if not row.has(stem + k)), len(labels))
                if size >= 2:
                    texts = tuple(row.text(stem + label) or "" for label in labels[:size])
                    return Options(texts, labels[:size] if stem != "sol" else ())
        if wrong := [row.text(name) or "" for name in row.fields if _DISTRACTOR.fullmatch(name)]:
            right = self.require("answer")
            return self._shuffled([right, *filter(None, wrong)], right)
        return Options()

    def _parse_cell(self, cell: str) -> Any:
        """A list in one CSV cell, as JSON or as Python prints it, or options listed by letter."""
        cell = cell[:_LONGEST_OPTIONS_CELL].strip()
        if not cell.startswith(("[", "{")):
            return list(listed_options(cell)) or None
        # NumPy prints no commas, and Python would read its strings as one.
        if not _STRING.sub("", cell).strip("[] \n"):
            cell = f"[{', '.join(_STRING.findall(cell))}]"
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return parse(cell)
        return None

    def _unpack(self, value: Any) -> Options:
        if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
            entries = [Row(self.row.where, entry) for entry in value]
            value = {key: [entry.get(key) for entry in entries] for key in ("text", "label")}
        if isinstance(value, list):
            return Options(self._texts(value))
        if not isinstance(value, dict):
            raise self.row.error('the options should be a list, such as ["red", "blue"].')
        nested = Row(self.row.where, value)
        if isinstance(texts := nested.get("text", "choices"), list):
            labels = found if isinstance(found := nested.get("label", "labels"), list) else []
            is_scored = _one_hot(labels) and self.row.get(*self.paths("answer")) is None
        else:
            labels, texts = list(value), list(value.values())
            if is_scored := _one_hot(texts) and labels != list(LETTERS[: len(labels)]):
                labels, texts = texts, labels
        if is_scored and len(labels) == len(texts):
            texts = self._texts(texts)
            return self._shuffled(list(texts), texts[labels.index(1)])
        return Options(self._texts(texts), self._texts(labels) if any(labels) else ())

    def _texts(self, values: list[Any]) -> tuple[str, ...]:
        if any(isinstance(value, dict | list) for value in values):
            raise self.row.error("each option should be text, not a list or an object.")
        return tuple("" if value is None else clean(value) for value in values)

    def _shuffled(self, texts: list[str], right: str) -> Options:
        # Files of this kind put the right answer first.
        question = self.row.get(*self.paths("question"))
        texts = sorted(texts, key=lambda text: content_key(question, text))
        return Options(tuple(texts), correct=texts.index(right))


def listed_options(text: str) -> tuple[str, ...]:
    """The last run of (A) …, (B) … in a text: each option's first line."""
    run: list[re.Match[str]] = []
    for marker in _MARKER.finditer(text):
        position = LETTERS.index(marker[1].upper())
        if position == len(run):
            run.append(marker)
        elif position == 0:
            run = [marker]
    ends = [marker.start() for marker in run[1:]] + [len(text)]
    found = [
        text[m.end() : end].strip().partition("\n")[0] for m, end in zip(run, ends, strict=False)
    ]
    return tuple(found) if len(found) > 1 and all(found) else ()


def mmlu_header(rows: list[list[str]]) -> list[str] | None:
    """Names for a CSV with no header: a question, its options, and the answer's letter."""
    first = [cell.strip() for cell in rows[0]]
    while not first[-1]:
        first.pop()
    letters = list(LETTERS[: len(first) - 2])
    is_header = any(field_name(cell) in map(field_name, ALIASES["question"]) for cell in first[:1])
    if len(letters) < 2 or first[-1].upper() not in tuple(LETTERS) or is_header:
        return None
    if [cell.upper() for cell in first[-2:]] == ["A", "B"] or first[-4:] == list("ABCD"):
        return None  # A header that ends with its option columns.
    return ["question", *letters, "answer"]


def _one_hot(values: Any) -> bool:
    return isinstance(values, list) and values.count(1) == 1 and values.count(0) == len(values) - 1
