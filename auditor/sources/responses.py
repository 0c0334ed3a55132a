"""Gives each of a row's several responses a row of its own."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError
from auditor.core.notes import Note
from auditor.sources.fields import PLURALS
from auditor.sources.hidden_chains import is_count
from auditor.sources.source import Log
from auditor.tables import limits
from auditor.tables.rows import Row, decoded, field_name

_INSIDE = ("message", "content", "text", "response", "completion", "output")
"""Where an object that stands for one response has it."""
_LISTED = re.compile(r"""\s*\[\s*["'{\[]""")


def one_to_a_row(
    path: Path,
    log: Log,
    field: str,
    shared: Collection[str],
    is_output: Callable[[str], bool],
) -> tuple[Log, str]:
    """Also gives the field in which each response now is. `shared` are the prompt's fields.

    A reply may itself be a list in JSON, so that is several only if one of them `is_output`.
    """
    is_plural = field_name(field) in map(field_name, PLURALS)
    rows = [_with_list(row, field, None if is_plural else is_output) for row in log.rows]
    has_lists = is_plural or any(_count(row.get(field), False) for row in rows)
    if not (rows := [row for row in rows if not has_lists or row.get(field) != []]):
        raise InputError(f'{path}: every list in "{field}" is empty.')
    if lost := len(log.rows) - len(rows):
        caveat = f"Leaves out {lost:,} of {len(log.rows):,} rows, whose list of responses is empty."
        log = replace(log, caveats=[*log.caveats, Note("left_out", caveat)])
    counts = [_count(row.get(field), is_plural) for row in rows]
    if any(counts):
        _check_size(path, rows, counts, shared)
        whole = {field_name(name.split(".")[0]) for name in shared}
        whole -= {field_name(field.split(".")[0])}
        rows = [own for row, n in zip(rows, counts, strict=True) for own in _split(row, n, whole)]
    objects = [row for row in rows if _is_wrapper(row.get(field))]
    inside = (f"{field}.{name}" for name in _INSIDE)
    inner = next((name for name in inside if any(row.has(name) for row in objects)), field)
    return replace(log, rows=rows), inner


def check_chains(rows: Sequence[Row], field: str, names: Sequence[str]) -> None:
    """A list of chains beside a list of responses has one for each."""
    for row in rows:
        match row.get(field), row.get(*names):
            case [str(), str(), *more], list(chains) if len(chains) not in (0, len(more) + 2):
                count = f'{len(more) + 2} responses, and "{names[0]}" has {len(chains)} chains'
                raise row.error(f'"{field}" has {count}. Give each response one.')


def _with_list(row: Row, field: str, is_output: Callable[[str], bool] | None) -> Row:
    """A table's cell holds a list as text, and then so do the cells that go with it."""
    if not (isinstance(cell := row.get(field), str) and _LISTED.match(cell)):
        return row
    listed = decoded(cell)
    if is_output and (
        listed is cell or not any(isinstance(v, str) and is_output(v) for v in listed)
    ):
        return row
    if listed is cell:
        raise row.error(f'"{field}" is not valid JSON. Write the list with json.dumps.')
    lists = {name: decoded(value) for name, value in row.fields.items()}
    return replace(
        row, fields={**row.fields, **{k: v for k, v in lists.items() if type(v) is list}}
    )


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
            name: value if name in whole else _own(name, value, index, count)
            for name, value in row.fields.items()
        }
        where = f"{row.where}, response {index + 1}" if count > 1 else row.where
        yield replace(row, where=where, fields=fields)


def _own(path: str, value: Any, index: int, count: int) -> Any:
    """A list with an entry for each response goes with them. Anything else is true of all."""
    if isinstance(value, dict):
        return {k: _own(f"{path}.{field_name(k)}", v, index, count) for k, v in value.items()}
    if isinstance(value, int) and count > 1 and is_count(path):
        return min(value, 1)  # It is their sum, and says only that they reasoned.
    return value[index] if isinstance(value, list) and len(value) == count else value
