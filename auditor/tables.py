"""Reads rows from JSONL, JSON and CSV files as people and spreadsheets save them."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from auditor.errors import InputError, first_line, unknown

MAX_FILE_BYTES = 256_000_000
MAX_ROW_CHARACTERS = 2_000_000
MAX_ROWS = 2_000_000
MAX_NESTING = 32
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_WHOLE_NUMBER = re.compile(r"(\d)(?:[.,]0+)?(?:[eE]\+0+)?")

Headerless = Callable[[list[list[str]]], list[str] | None]
"""Given a CSV's first rows, the column names if it has no header."""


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
    """The names to list in an error, where they are not those of `fields`."""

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


def clean(value: object) -> str:
    """Text that can be encoded: JSON may hold half of a surrogate pair."""
    return str(value).encode(errors="replace").decode().replace("\r\n", "\n").strip()


def read_rows(path: Path, headerless: Headerless | None = None) -> list[Row]:
    """Every row that isn't blank. The name may end in .gz."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.exists() and suffix not in SUFFIXES:
        raise InputError(f"{path}: can't tell the format. Use {', '.join(SUFFIXES)}, or those .gz.")
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if text.count("\n") > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} lines.")
    if suffix in (".csv", ".tsv"):
        rows = _csv_rows(path, text, headerless)
    else:
        rows = _json_rows(path, text, one_per_line=suffix != ".json")
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows.")
    if not found:
        raise InputError(f"{path} has no rows.")
    return found


def stem(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def check_columns(rows: Sequence[Row], columns: Mapping[str, str], ours: Iterable[str]) -> None:
    """Refuses a `--column` mapping that names a field which we or the file don't have."""
    for our, their in columns.items():
        if our not in ours:
            raise unknown("field", our, ours)
        for path in their.split(",") if our == "options" else [their]:
            if not any(row.has(path) for row in rows):
                raise rows[0].error(f'no field "{path}" to read {our} from. {listing(rows[0])}')


def listing(row: Row) -> str:
    names = row.spelled[:60] or [name[:30] for name in islice(row.fields, 20)]
    return f"Its fields are: {', '.join(names)}."


def _find(value: Any, path: str) -> Any:
    if isinstance(value, dict) and field_name(path) in value:
        return value[field_name(path)]
    for part in path.split("."):
        if isinstance(value, dict):
            value = next((v for k, v in value.items() if field_name(k) == field_name(part)), None)
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            return None
    return value


def read_text(path: Path) -> str:
    too_large = InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB, unpacked.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise too_large
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {path}: {first_line(error)}.") from None


def _json_rows(path: Path, text: str, one_per_line: bool) -> Iterator[Row]:
    lines = enumerate(io.StringIO(text, newline=None), start=1)
    # Either suffix is used for either layout, so go by whether the text opens with a whole row.
    if re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text) or (
        one_per_line and not text.lstrip().startswith("[")
    ):
        for number, line in lines:
            if line.strip():
                check_length(f"{path}, line {number}", len(line))
                yield _json_row(f"{path}, line {number}", _parse(path, line.rstrip(), number))
        return
    for number, value in enumerate(_row_list(path, _parse(path, text, 1)), start=1):
        row = _json_row(f"{path}, row {number}", value)
        check_length(row.where, len(json.dumps(value, ensure_ascii=False)))
        yield row


def _parse(path: Path, text: str, line: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        where = f"{path}, line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{where}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise _too_deep(f"{path}, line {line}") from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: not valid JSON ({first_line(error)}).") from None


def _row_list(path: Path, document: Any) -> list[Any]:
    """The rows of a list, of an object around one list, or of an object keyed by id."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(isinstance(value, dict) for value in document.values()):
        return [{"id": key} | value for key, value in document.items()]
    lists = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise InputError(f"{path} has several lists of rows ({', '.join(lists)}). Keep one.")
    return list(document[lists[0]]) if lists else [document]


def _json_row(where: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected an object with named fields.")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        inner = (
            v for outer in level for v in (outer.values() if isinstance(outer, dict) else outer)
        )
        if not (level := [v for v in inner if isinstance(v, dict | list)]):
            return Row(where, dict(zip(_names(where, list(value)), value.values(), strict=True)))
    raise _too_deep(where)


def _csv_rows(path: Path, text: str, headerless: Headerless | None) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS + 1))
    declared = re.match(r'"?sep=([^\r\n])"?(?=[\r\n])', text)
    # Blanking Excel's "sep=" line keeps the row numbers right.
    text = text[declared.end() :] if declared else text
    usual = "\t,;" if ".tsv" in path.name.lower() else ",;\t"
    delimiter = declared[1] if declared else max(usual, key=lambda d: _regularity(path, text, d))
    records = _records(path, text, delimiter)
    head = list(islice(records, 50))
    is_one_column = _is_one_column([len(cells) for _, cells in head])
    widest = 1 if is_one_column else max((_filled(cells) for _, cells in head), default=0)
    while len(head) > 1 and widest > 1 and _filled(head[0][1]) == 1 and head[0][1][0].strip():
        del head[0]  # A title above the table.
    if not head:
        return
    header = headerless([cells for _, cells in head]) if headerless else None
    names = _names(head[0][0], header or head.pop(0)[1])
    for part in (head, records):
        for where, cells in part:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{where}: {len(cells)} cells under {len(names)} columns. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            fields = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
            yield Row(where, fields, decimal_comma=delimiter == ";", from_csv=True)


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            check_length(f"{path}, row {number}", sum(map(len, cells)) + len(cells))
            if _filled(cells):
                yield f"{path}, row {number}", cells
    except csv.Error as error:
        where = f"{path}, row {number + 1}"
        if "field limit" in str(error):
            check_length(where, MAX_ROW_CHARACTERS + 1)
        raise InputError(f"{where}: not valid CSV ({error}). Check its quotes.") from None


def _regularity(path: Path, text: str, delimiter: str) -> tuple[int, int]:
    """How many opening rows this delimiter cuts into as many cells as the first that it cuts."""
    widths = []
    try:
        for _, cells in islice(_records(path, text[:MAX_ROW_CHARACTERS], delimiter), 50):
            widths.append(len(cells))
    except InputError:
        pass  # Judged on the rows so far; reading the file will report the fault.
    width = 0 if _is_one_column(widths) else next((width for width in widths if width > 1), 0)
    return widths.count(width), width


def _is_one_column(widths: list[int]) -> bool:
    """Too many rows have one cell for those to be titles, so the others only hold a delimiter."""
    return widths.count(1) > max(3, len(widths) / 2)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _names(where: str, header: list[str]) -> list[str]:
    names = [field_name(name) for name in header]
    seen = set()
    for given, name in zip(header, names, strict=True):
        if name and name in seen:
            raise InputError(f'{where}: two fields are both called "{given.strip()}".')
        seen.add(name)
    return names


def check_length(where: str, length: int) -> None:
    if length > MAX_ROW_CHARACTERS:
        raise InputError(f"{where}: over the limit of {MAX_ROW_CHARACTERS:,} characters a row.")


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels.")
