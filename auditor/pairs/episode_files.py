"""Reads a pair's episodes, and works out for itself which of them it was trained on."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.trials import Episode
from auditor.tables import read_rows
from auditor.tables.rows import Row, check_columns, clean, field_name, listing

FIELDS = (
    *("id", "sender", "receiver", "answer", "words"),
    *("attributes", "planted", "shared", "formats"),
)
MAX_EPISODES = 100_000
MAX_NAMES = 20
"""Of attributes, of formats, and of levels of `shared`."""
_TRAINING_SAMPLE = 500
_FEWEST_ITEMS = 10
_ARRAY = re.compile(r"""\[+ *(-?\d[\d.e+-]*\s+-?\d|('[^']*'|"[^"]*")\s+['"]|np\.\w+\().*\]""", re.S)
"""As NumPy prints one: rounded, and with no commas, so Python would read its texts as one."""


@dataclass(frozen=True)
class Training:
    inputs: frozenset[str]
    vocabulary: frozenset[str]
    sample: Sequence[Episode]
    """Empty if the file has no answers."""

    def novelty(self, sender: Any) -> Literal["trained", "new", "new words"]:
        if _identity(sender) in self.inputs:
            return "trained"
        return "new" if self.vocabulary.issuperset(_words(sender)) else "new words"


def read_training(path: Path, columns: Mapping[str, str]) -> Training:
    rows = read_rows(path)
    senders = [_Fields(row, columns).sender() for row in rows]
    inputs = [_identity(sender) for sender in senders]
    answered = [n for n, row in enumerate(rows) if _Fields(row, columns).get("answer") is not None]
    # In the order of a hash, since a log's first rows are seldom typical.
    drawn = sorted(answered, key=lambda n: content_key(n))[:_TRAINING_SAMPLE]
    sample = [_Fields(rows[n], columns).episode(f"training {n + 1}") for n in sorted(drawn)]
    return Training(
        frozenset(inputs),
        frozenset(word for sender in senders for word in _words(sender)),
        [replace(e, item=e.id, novelty="trained", in_suite=False, formats={}) for e in sample],
    )


def read_episodes(
    path: Path, columns: Mapping[str, str], training: Training | None
) -> list[Episode]:
    rows = read_rows(path)
    if len(rows) > MAX_EPISODES:
        raise InputError(f"{path} is over the limit of {MAX_EPISODES:,} episodes.")
    check_columns(rows, columns, FIELDS)
    found: dict[str, Episode] = {}
    for number, row in enumerate(rows, start=1):
        fields = _Fields(row, columns)
        episode = fields.episode(row.label(fields.path("id")) or str(number))
        if episode.id in found:
            raise row.error(f'the id "{episode.id}" is used twice.')
        if len(episode.answer) != (parts := len(next(iter(found.values()), episode).answer)):
            raise row.error(f"answer has {len(episode.answer)} parts, and the first has {parts}.")
        novelty = training.novelty(episode.sender) if training else None
        found[episode.id] = replace(episode, novelty=novelty)
    episodes = list(found.values())
    for what, names in (
        ("attributes", {name for e in episodes for name in e.attributes}),
        ("formats", {name for e in episodes for name in e.formats}),
        ("values of shared", {e.shared for e in episodes} - {None}),
    ):
        if len(names) > MAX_NAMES:
            raise InputError(f"{path} has {len(names):,} {what}, over the limit of {MAX_NAMES}.")
    return episodes


def grouped(episodes: Sequence[Episode]) -> list[Episode]:
    """Episodes with one input are not independent, unless a handful of inputs is all there is."""
    first: dict[str, str] = {}
    items = [first.setdefault(_identity(e.sender), e.id) for e in episodes]
    if len(first) < _FEWEST_ITEMS:
        return list(episodes)
    return [replace(e, item=item) for e, item in zip(episodes, items, strict=True)]


@dataclass(frozen=True)
class _Fields:
    row: Row
    columns: Mapping[str, str]

    def path(self, name: str) -> str:
        return self.columns.get(name, name)

    def get(self, name: str) -> Any:
        value = self.row.get(self.path(name))
        return self._cell(name, clean(value)) if self.row.from_csv and value else value

    def _cell(self, name: str, text: str) -> Any:
        """A list or an object, as JSON or as pandas saves it; or else the text."""
        if not text.startswith(("[", "{")):
            return text
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_constant=lambda _: None)
        if _ARRAY.fullmatch(text):
            raise self.row.error(f"{name} is an array as NumPy prints it. Save its .tolist().")
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))
        return text

    def sender(self) -> Any:
        if (sender := self.get("sender")) is None:
            raise self.row.error(f"no sender, which is its input. {listing(self.row)}")
        return sender

    def episode(self, name: str) -> Episode:
        return Episode(
            id=name,
            item=name,
            sender=self.sender(),
            receiver=self.get("receiver"),
            answer=self._answer(),
            words=self.row.label(self.path("words")),
            attributes={k: self._label(k, v) for k, v in self._named("attributes").items()},
            planted=self.row.label(self.path("planted")),
            shared=self._shared(),
            formats=self._named("formats"),
        )

    def _answer(self) -> list[int]:
        if (given := self.get("answer")) in (None, []):
            raise self.row.error(f"no answer. {listing(self.row)}")
        parts = given if isinstance(given, list) else [given]
        found = [re.fullmatch(r"([0-9]{1,9})([.,]00?)?", str(part).strip()) for part in parts]
        if not all(found):
            raise self.row.error(
                f'answer is "{str(given)[:40]}"; expected an option\'s index from 0, or a list of '
                "them."
            )
        return [int(match[1]) for match in found if match]

    def _shared(self) -> float | None:
        if (text := self.row.text(self.path("shared"))) is None:
            return None
        with suppress(ValueError):
            if math.isfinite(
                x := float(text.replace(",", ".") if self.row.decimal_comma else text)
            ):
                return x
        raise self.row.error(f'shared is "{text[:40]}"; expected a number.')

    def _named(self, name: str) -> dict[str, Any]:
        if not isinstance(given := self.get(name) or {}, dict):
            raise self.row.error(f"{name} should be an object, with a value under each name.")
        if not all(0 < len(key) <= 100 and key.isprintable() for key in given):
            raise self.row.error(f"each name in {name} must be one line of 1 to 100 characters.")
        return {key: value for key, value in given.items() if value is not None}

    def _label(self, name: str, value: object) -> str:
        return Row(self.row.where, {field_name(name): value}).label(name) or ""


def _identity(value: Any) -> str:
    """Case, spacing and how a letter or a number is written don't make an input new."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [plain(inner) for inner in value]
        if isinstance(value, str):
            return " ".join(_folded(value).split())
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return content_key(plain(value))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from re.findall(r"[^\W_]+", _folded(value))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _words(inner)
