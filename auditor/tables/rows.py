"""A row of a user's file, whose fields are found however their names are spelled."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from auditor.core.errors import InputError, unknown
from auditor.tables import limits

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_STRUCTURE = re.compile(r"\s*[\[{]")
_WHOLE_NUMBER = re.compile(r"(\d)(?:[.,]0+)?(?:[eE]\+0+)?")


@lru_cache(maxsize=4096)
def field_name(name: str) -> str:
    """`answerKey`, `Answer Key` and `answer_key` are one name."""
    return re.sub(r"(?<=.)[\s_-]+", "", name.strip()).casefold()


@dataclass(frozen=True)
class Row:
    where: str
    """The file and position, to open an error message with."""
    fields: Mapping[str, Any]
    decimal_comma: bool = False
    """From a CSV with semicolons, as spreadsheets write where 1,5 means 1.5."""
    from_csv: bool = False
    """Every value is text, so a cell may hold a list as JSON."""
    spelled: Sequence[str] = ()
    """The fields' names as the file spells them."""
    labels: "Row | None" = None
    """A log's metadata, where its format keeps that apart, so that it is never taken for text."""

    def get(self, *paths: str) -> Any:
        """The first of these fields that isn't blank. A path such as `a.b.0` reaches inside."""
        for path in paths:
            value = _find(self.fields, path)
            if value is not None and not (isinstance(value, str) and not value.strip()):
                return value
        return None

    def has(self, path: str) -> bool:
        return field_name(path) in self.fields or path in self.fields or self.get(path) is not None

    def text(self, *paths: str) -> str | None:
        value = self.get(*paths)
        if isinstance(value, list | dict):
            path = next(path for path in paths if self.get(path) is not None)
            raise self.error(f'"{path}" should be text, not a list or an object.')
        return None if value is None else clean(value)

    def label(self, *paths: str) -> str | None:
        """Text that names something, so that 7, "7" and 7.0 are the same."""
        text = self.text(*paths)
        if text is not None and (len(text) > 200 or not text.isprintable()):
            raise self.error(f'"{paths[0]}" must be one line of at most 200 characters.')
        return text and re.sub(r"^(\d+)\.0$", r"\1", text)

    def integer(self, path: str) -> int | None:
        if type(value := self.get(path)) is int and 0 <= value < 10**15:
            return value
        if (text := self.text(path)) is None:
            return None
        # "1,000" and "1.000" may be one or a thousand, so at most two zeros are decimals.
        if not (match := re.fullmatch(r"(\d{1,15})([.,]00?)?", text)):
            raise self.error(f'{path} is "{text[:40]}"; write a whole number with no separators.')
        return int(match[1])

    def truth(self, path: str, also: Mapping[str, bool] | None = None) -> bool | None:
        if (text := self.text(path)) is None:
            return None
        word = match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text.casefold()
        if (truth := {**_TRUTH, **(also or {})}.get(word)) is None:
            raise self.error(f'{path} is "{text[:40]}"; expected 0 or 1, or true or false.')
        return truth

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")

    def missing(self, ours: str) -> InputError:
        return self.error(f"found no {ours}. {listing(self)} Name one with --column {ours}=FIELD.")


class Record(NamedTuple):
    """The lines of a file that hold one row."""

    number: int
    text: bytes
    row: Row | InputError | None
    """None if they are blank, or a header."""
    is_ended: bool
    """False if the file stops before they do, as one that is being written may."""


def clean(value: object) -> str:
    """Text that can be encoded: JSON may hold half of a surrogate pair."""
    return str(value).encode(errors="replace").decode().replace("\r\n", "\n").strip()


def decoded(value: Any) -> Any:
    """A list or an object that was stored as text, by JSON or by Python. Else the value itself."""
    if not (isinstance(value, str) and _STRUCTURE.match(value)):
        return value
    faults = SyntaxError, ValueError, TypeError, RecursionError, MemoryError, InputError
    for parse in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
        with suppress(*faults), warnings.catch_warnings(action="ignore"):
            return nested_row("", {"cell": parse(value.strip())}).fields["cell"]
    return value


def nested_row(where: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected an object with named fields.")
    level: list[Any] = [value]
    for _ in range(limits.MAX_NESTING):
        inner = (
            v for outer in level for v in (outer.values() if isinstance(outer, dict) else outer)
        )
        if not (level := [v for v in inner if isinstance(v, dict | list)]):
            names, spelled = names_of(where, tuple(value))
            return Row(where, dict(zip(names, value.values(), strict=True)), spelled=spelled)
    raise limits.too_deep(where)


def names_of(where: str, header: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names as they are matched and as they are spelled, shared by rows that are alike."""
    limits.check_width(where, len(header))
    try:
        return _names(header)
    except ValueError as error:
        raise InputError(f'{where}: two fields are both called "{error}".') from None


@lru_cache(maxsize=64)
def _names(header: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    names = tuple(map(field_name, header))
    seen = set()
    for given, name in zip(header, names, strict=True):
        if name and name in seen:
            raise ValueError(given.strip())
        seen.add(name)
    return names, tuple(given.strip() for given in header)


def check_columns(rows: Sequence[Row], columns: Mapping[str, str], ours: Iterable[str]) -> None:
    """Refuses a `--column` mapping that names a field which we or the file don't have."""
    for our, their in columns.items():
        if our not in ours:
            raise unknown("field", our, ours)
        for path in their.split(",") if our == "options" else [their]:
            if not any(row.has(path) for row in rows):
                raise rows[0].error(f'no field "{path}" to read {our} from. {listing(rows[0])}')


def listing(row: Row) -> str:
    names = [name[:40] for name in islice(filter(None, row.spelled or row.fields), 60)]
    return f"Its fields are: {', '.join(names)}."


def _find(value: Any, path: str) -> Any:
    if isinstance(value, dict) and (name := field_name(path)) in value:
        return value[name]
    for part in path.split("."):
        if isinstance(value, dict):
            value = value.get(_keys(tuple(value)).get(field_name(part)))
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            return None
    return value


@lru_cache(maxsize=64)
def _keys(spelled: tuple[str, ...]) -> dict[str, str]:
    """The first spelling of each name."""
    return {field_name(key): key for key in reversed(spelled)}
