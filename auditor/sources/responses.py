"""Gives each of a row's several responses a row of its own."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from auditor.sources.fields import PLURALS
from auditor.tables import Row, field_name, limits

_INSIDE = ("message", "content", "text", "response", "completion", "output")
"""Where an object that stands for one response has it."""
_LISTED = re.compile(r"""\s*\[\s*["'{\[]""")


def one_to_a_row(
    path: Path, rows: Sequence[Row], field: str, shared: Collection[str]
) -> tuple[Sequence[Row], str]:
    """Also gives the field in which each response now is. `shared` are the prompt's fields."""
    is_plural = field_name(field) in map(field_name, PLURALS)
    if is_plural:
        rows = [_with_list(row, field) for row in rows]
    counts = [_count(row.get(field), is_plural) for row in rows]
    if any(counts):
        _check_size(path, rows, counts, shared)
        whole = {field_name(name.split(".")[0]) for name in shared}
        whole -= {field_name(field.split(".")[0])}
        rows = [own for row, n in zip(rows, counts, strict=True) for own in _split(row, n, whole)]
    objects = [row for row in rows if _is_wrapper(row.get(field))]
    inside = (f"{field}.{name}" for name in _INSIDE)
    return rows, next((name for name in inside if any(r.has(name) for r in objects)), field)


def _with_list(row: Row, field: str) -> Row:
    """A table's cell holds a list as JSON, and then so do the cells that go with it."""
    if not (isinstance(cell := row.get(field), str) and _LISTED.match(cell)):
        return row
    fields = {name: _decoded(value) for name, value in row.fields.items()}
    if not isinstance(fields[field_name(field)], list):
        raise row.error(f'"{field}" is not valid JSON. Write the list with json.dumps.')
    return replace(row, fields=fields)


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("[") else value
    except (ValueError, RecursionError):
        return value


def _count(value: Any, is_plural: bool) -> int:
    """0 for anything but a list of responses, such as the messages of one."""
    if not isinstance(value, list):
        return 0
    if is_plural and all(isinstance(v, dict) and v.get("role") == "assistant" for v in value):
        return len(value)
    return len(value) if all(not isinstance(v, dict) or _is_wrapper(v) for v in value) else 0


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys() & {"role", "from", "type"}


def _check_size(
    path: Path, rows: Sequence[Row], counts: Sequence[int], shared: Collection[str]
) -> None:
    """Each response gets a copy of its prompt."""
    pairs = list(zip(rows, counts, strict=True))
    limits.check_rows(path, sum(max(count, 1) for count in counts), "responses")
    limits.check_values(path, sum(_entries(row.fields) * count for row, count in pairs))
    limits.check_bytes(path, sum(len(str(row.get(*shared))) * count for row, count in pairs))


def _entries(value: Any) -> int:
    return sum(map(_entries, value.values())) if isinstance(value, dict) else 1


def _split(row: Row, count: int, whole: Collection[str]) -> Iterator[Row]:
    if not count:
        yield row
    for index in range(count):
        fields = {
            name: value if name in whole else _own(value, index, count)
            for name, value in row.fields.items()
        }
        where = f"{row.where}, response {index + 1}" if count > 1 else row.where
        yield replace(row, where=where, fields=fields)


def _own(value: Any, index: int, count: int) -> Any:
    """A list with an entry for each response goes with them. Anything else is true of all."""
    if isinstance(value, dict):
        return {name: _own(inner, index, count) for name, inner in value.items()}
    return value[index] if isinstance(value, list) and len(value) == count else value
