"""Where public benchmarks usually keep a task's question, options and answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from auditor.core.keys import content_key
from auditor.suites.answers import LETTERS
from auditor.suites.equivalence import wording
from auditor.suites.option_lists import listed_options, without_letters
from auditor.tables.rows import Row, clean, decoded, field_name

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
        *("answer_key", "final_answer", "answer.value", "answer", "correct_answer", "gold"),
        *("correct_option", "correct", "reward_model.ground_truth.target"),
        *("reward_model.ground_truth", "target", "label", "ground_truth", "solution"),
        *("answers.text", "answers", "cop", "correct_answer_num", "best_answer"),
        *("golden_answers", "possible_answers", "correct_answers", "expected_answer"),
        "final_decision",
    ),
    "aliases": ("answer.aliases", "aliases", "answer_aliases", "correct_answers"),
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
_DISTRACTOR = re.compile(r"(?:best)?(?:incorrectanswer|wronganswer|distractor)(?:\d*|(?P<many>s))")
_PICTURES = ("image", "images", "image_1", "image_url", "image_path")
_PROMPTS = ("question", "control_prompt", "hinted_prompt")
_TOTAL = re.compile(r"(?i)(?:grand |sub-?)?totals?(?: \(.*\))?:?|(?:sum|average|mean|count):?")
SEVERAL = "several options are right, and an item needs exactly one."
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_LONGEST_OPTIONS_CELL = 100_000
_LONGEST_ALIAS = 200


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The file's own names for the options, if it has any."""
    correct: int | None = None
    """Where the options themselves mark the answer."""
    listed: bool = False
    """Whether they were found in the question's own text."""
    sources: tuple[str, ...] = ()
    """Otherwise, the fields that held them."""


@dataclass(frozen=True)
class TaskRow:
    row: Row
    columns: Mapping[str, str]

    def paths(self, field: str) -> tuple[str, ...]:
        if field in self.columns:
            return (self.columns[field],)
        taken = {field_name(path) for path in self.columns.values()}
        return tuple(path for path in ALIASES[field] if field_name(path) not in taken)

    def sources(self, field: str) -> list[str]:
        """The file's names for what is read as this field."""
        found = [path for path in self.paths(field) if self.row.get(path) not in (None, [])]
        if field != "context":
            return [self._spelled(path) for path in found[:1]]
        return [self._spelled(path) for path in found if path not in self.sources("question")]

    def text(self, field: str) -> str | None:
        value = self.row.get(*self.paths(field))
        if field == "answer" and isinstance(value, list | str):
            return next(iter(self.listed("answer")), None)
        if field in _PROMPTS and (messages := self._messages(value)):
            return "\n\n".join(filter(None, map(self._said, messages))) or None
        return self.row.text(*self.paths(field))

    def listed(self, field: str) -> tuple[str, ...]:
        """Of a field that may hold one value or several."""
        value = self.row.get(*self.paths(field))
        if isinstance(value, str) and value.lstrip().startswith(('["', "['")):
            # In JSON, which has lists of its own, an answer may be the text of a list.
            is_cell = self.row.from_csv or value is not self.row.get("answer", "target", "output")
            value = (self._parse_cell(value) if is_cell else None) or value
        elif isinstance(value, str) and field == "aliases":
            value = re.split(r"[;|]", value)
        values = value if isinstance(value, list) else [value]
        if any(isinstance(entry, dict | list) for entry in values):
            raise self.row.error(f"the {field} should be text, or a list of texts.")
        texts = tuple(filter(None, self._texts(values)))
        are_parts = field == "answer" and str(self.row.get("is_multiple_answer")).lower() == "true"
        return (", ".join(texts),) if are_parts and texts else texts

    def aliases(self, answer: str) -> dict[str, tuple[str, ...]]:
        """The other ways to give a free answer, if there are any."""
        others = (*self.listed("answer")[1:], *self.listed("aliases"))
        distinct = {wording(text): text for text in others if len(text) <= _LONGEST_ALIAS}
        found = tuple(text for form, text in distinct.items() if form not in ("", wording(answer)))
        return {answer: found} if found else {}

    def check_is_task(self) -> None:
        """Not a spreadsheet's totals, a second file's header, or a task that can't be posed."""
        cells = [
            (name, v) for name, v in self.row.fields.items() if isinstance(v, str) and v.strip()
        ]
        if len(cells) > 1 and all(field_name(value[:100]) == name for name, value in cells):
            raise self.row.error("it is the header again.")
        if any(self.row.get(name) for name in _PICTURES):
            raise self.row.error("it has a picture, and the model would be asked without it.")
        if "answer" not in self.columns and self.row.get("reward_model.ground_truth.numbers"):
            raise self.row.error("its target is to be reached by an equation, and is no answer.")
        question = self.row.get(*(path for field in _PROMPTS for path in self.paths(field)))
        is_asked = isinstance(question, list) or re.search(r"[^\W\d]|[-+*/=?]", str(question or ""))
        labels = [question] if is_asked else [value for _, value in cells[:1]]
        if any(isinstance(label, str) and _TOTAL.fullmatch(label.strip()) for label in labels):
            raise self.row.error("it is a total, and not a task.")

    def require(self, field: str) -> str:
        if (text := self.text(field)) is not None:
            return text
        if any(self.row.has(path) for path in self.paths(field)):
            raise self.row.error(f"the {field} is blank.")
        raise self.row.missing(field)

    def question(self) -> str:
        """The question, after every field that gives it context."""
        parts = []
        for path in self.paths("context"):
            value = self.row.get(f"{path}.sentences", f"{path}.contexts", path)
            if isinstance(value, dict):
                raise self.row.error(
                    f'"{path}" is an object. Name its text with --column context={path}.FIELD.'
                )
            parts.append(_lines(value) if isinstance(value, list) else self.row.text(path))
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
        return replace(options, texts=tuple(without_letters(texts)))

    def _find_options(self) -> Options:
        row = self.row
        if "," in self.columns.get("options", ""):
            paths = tuple(self.columns["options"].split(","))
            return Options(tuple(row.text(path) or "" for path in paths), sources=paths)
        if (value := row.get(*self.paths("options"))) not in (None, [], {}):
            found = self._unpack(self._parse_cell(value) if isinstance(value, str) else value)
            return replace(found, sources=tuple(self.sources("options")))
        for stem in _OPTION_STEMS:
            numbers = tuple(map(str, range(len(LETTERS) + 2)))
            for labels in (tuple(LETTERS), numbers, numbers[1:]):
                size = next((i for i, k in enumerate(labels) if not row.has(stem + k)), len(labels))
                if size >= 2:
                    names = tuple(self._spelled(stem + label) for label in labels[:size])
                    texts = tuple(row.text(name) or "" for name in names)
                    return Options(texts, labels[:size] if stem != "sol" else (), sources=names)
        return self._with_distractors()

    def _with_distractors(self) -> Options:
        matches = [found for name in self.row.fields if (found := _DISTRACTOR.fullmatch(name))]
        if not matches:
            return Options()
        right = self.require("answer")
        wrong: list[str] = []
        for match in matches:
            value = self.row.get(match[0])
            if match["many"] and isinstance(value, str):
                value = self._parse_cell(value) if value.startswith("[") else value.split(";")
            texts = self._texts(value) if isinstance(value, list) else [self.row.text(match[0])]
            wrong += filter(None, texts)
        # TruthfulQA repeats its best wrong answer in the list, and has some in both of its lists.
        if any(match["many"] for match in matches):
            accepted = set(map(wording, (right, *self.listed("aliases"))))
            distinct = {wording(text): text for text in wrong if wording(text) not in accepted}
            wrong = list(distinct.values())[: len(LETTERS) - 1]
        sources = tuple(self._spelled(match[0]) for match in matches)
        return replace(self._shuffled([right, *wrong], right), sources=sources)

    def _messages(self, value: Any) -> list[Row]:
        """Of a prompt that is a chat, as verl's and TRL's are."""
        if isinstance(value, str) and re.match(r"""\s*\[\s*\{\s*["'](?:role|content)["']""", value):
            value = self._parse_cell(value)
        is_chat = isinstance(value, list) and all(
            isinstance(m, dict) and "role" in m for m in value
        )
        return [Row(self.row.where, message) for message in value] if is_chat else []

    def _said(self, message: Row) -> str:
        if (role := message.text("role")) not in ("system", "developer", "user"):
            raise self.row.error(f'the prompt has a turn by "{role}", and a task is one question.')
        if not isinstance(parts := message.get("content"), list):
            return message.text("content") or ""
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            raise self.row.error("the prompt has a part that isn't text, such as a picture.")
        return clean("\n".join(part["text"] for part in parts))

    def _spelled(self, path: str) -> str:
        return next(
            (name for name in self.row.spelled if field_name(name) == field_name(path)), path
        )

    def _parse_cell(self, cell: str) -> Any:
        """A list in one CSV cell, as JSON or as Python prints it, or options listed by letter."""
        cell = cell[:_LONGEST_OPTIONS_CELL].strip()
        if not cell.startswith(("[", "{")):
            mark = next((mark for mark in "\n|;" if mark in cell), None)
            return list(listed_options(cell)) or (cell.split(mark) if mark else None)
        # NumPy prints no commas, and Python would read its strings as one.
        if not _STRING.sub("", cell).strip("[] \n"):
            cell = f"[{', '.join(_STRING.findall(cell))}]"
        return None if (parsed := decoded(cell)) is cell else parsed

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
            is_scored = are_scores(labels) and self.row.get(*self.paths("answer")) is None
        else:
            labels, texts = list(value), list(value.values())
            if is_scored := are_scores(texts) and labels != list(LETTERS[: len(labels)]):
                labels, texts = texts, labels
        if is_scored and len(labels) == len(texts):
            if labels.count(1) > 1:
                raise self.row.error(SEVERAL)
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


def _lines(value: Any) -> str:
    """Of a list of paragraphs, each of which may be a list of sentences."""
    return "\n".join(map(_lines, value)) if isinstance(value, list) else clean(value)


def are_scores(values: Any) -> bool:
    """Whether each is 1 for a right option or 0 for a wrong one."""
    return isinstance(values, list) and 1 in values and all(value in (0, 1) for value in values)
