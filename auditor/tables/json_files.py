"""The rows of JSON, whether one to a line or in one document."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError, first_line
from auditor.tables import limits
from auditor.tables.files import check_lines, lines_of, not_utf8
from auditor.tables.rows import Record, Row, nested_row

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def has_lines(opening: bytes, one_per_line: bool) -> bool:
    """Either suffix is used for either layout, so go by whether the text opens with a whole row."""
    if one_per_line and not re.match(rb"\s*+\[", opening):
        return True
    return bool(re.match(rb"\s*+\{[^\r\n]*\}[ \t]*[\r\n]\s*+\{", opening))


def records(path: Path, lines: Iterable[bytes], number: int) -> Iterator[Record]:
    """A line that can't be read spoils no other."""
    name, opening = str(path), b""
    for line in lines:
        row, is_ended = _row(name, line, number), line.endswith(b"\n")
        if isinstance(row, Row):
            opening = opening or line[: line.find(b":") + 1].removeprefix(codecs.BOM_UTF8)
        elif row and opening and (cut := line.rfind(opening)) > 0 and is_ended:
            # A writer was killed in mid-line, and the next went on from there.
            is_torn = isinstance(torn := _row(name, line[:cut], number), InputError)
            if is_torn and isinstance(rest := _row(name, line[cut:], number), Row):
                yield Record(number, line[:cut], torn, True)
                line, row = line[cut:], rest
        yield Record(number, line, row, is_ended or len(line) > 4 * limits.MAX_ROW_CHARACTERS)
        number += is_ended


def _row(name: str, line: bytes, number: int) -> Row | InputError | None:
    where = f"{name}, line {number}"
    try:
        limits.check_length(where, len(line) // 4 + 1)
        limits.check_length(where, len(text := line.decode().removeprefix("\ufeff")))
        return nested_row(where, _parse(name, text, number)) if (text := text.rstrip()) else None
    except UnicodeDecodeError:
        return not_utf8(where)
    except InputError as error:
        return error


def json_rows(path: Path, content: bytes, one_per_line: bool) -> Iterator[Row]:
    limits.check_json(path, content)
    if has_lines(content, one_per_line):
        check_lines(path, content)
        for number, line in enumerate(lines_of(content), start=1):
            limits.check_length(where := f"{path}, line {number}", len(line))
            if line.strip():
                yield nested_row(where, _parse(path, line.rstrip(), number))
        return
    values = _row_list(path, _parse(path, content.decode(), 1))
    limits.check_rows(path, len(values))
    for number, value in enumerate(values, start=1):
        row = nested_row(f"{path}, row {number}", value)
        limits.check_length(row.where, len(json.dumps(value, ensure_ascii=False)))
        yield row


def _parse(path: Path | str, text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"{path}, line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{where}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise limits.too_deep(f"{path}, line {line}") from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: not valid JSON ({first_line(error)}).") from None


def _row_list(path: Path, document: Any) -> list[Any]:
    """The rows of a list, of an object around one list, or of an object keyed by id."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(isinstance(value, dict) for value in document.values()):
        limits.check_rows(path, len(document))
        return [{"id": key} | value for key, value in document.items()]
    lists = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise InputError(f"{path} has several lists of rows ({', '.join(lists)}). Keep one.")
    return list(document[lists[0]]) if lists else [document]
