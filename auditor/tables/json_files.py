"""The rows of JSON, whether one to a line or in one document."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError, first_line
from auditor.tables import limits
from auditor.tables.files import check_lines, lines_of
from auditor.tables.rows import Row, nested_row


def json_rows(path: Path, content: bytes, one_per_line: bool) -> Iterator[Row]:
    limits.check_json(path, content)
    # Either suffix is used for either layout, so go by whether the text opens with a whole row.
    if re.match(rb"\s*+\{[^\r\n]*\}[ \t]*[\r\n]\s*+\{", content) or (
        one_per_line and not re.match(rb"\s*+\[", content)
    ):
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


def _parse(path: Path, text: str, line: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)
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
