"""The rewards that a trainer wrote beside each rollout."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.records import Grade
from auditor.sources.fields import is_blank
from auditor.sources.label_columns import number_in
from auditor.tables.rows import Row, decoded, field_name, listing

logger = logging.getLogger(__name__)

MAX_REWARDS = 100
_USUAL = re.compile(r".*reward|rewards|advantages?|rewards?[./].+")
"""Of a `field_name`."""
_TOTALS = ("totalreward", "finalreward", "overallreward", "reward", "rewards", "total", "score")
"""Likeliest to be what was trained on first: a reward function may overwrite verl's `score`."""
_LARGEST = 1e100
"""Beyond it a number stands for infinity, and its square may overflow."""
_ENDLESS = re.compile(r"(?i)[+-]?inf(inity)?")


class _NotANumber(InputError):
    """Such a cell may count as blank. An ambiguous number may not, as only large ones are."""


def is_advantage(name: str) -> bool:
    return _bare(name) in ("advantage", "advantages")


def is_term(name: str) -> bool:
    """As opposed to a total or the advantage."""
    return not (is_advantage(name) or _bare(name) in _TOTALS)


def total_among(names: Collection[str]) -> str | None:
    return next((name for total in _TOTALS for name in names if _bare(name) == total), None)


def reward_fields(
    rows: Sequence[Row], named: Sequence[str] | Mapping[str, float], own: Sequence[str]
) -> dict[str, float]:
    """Their weights, by the log's spelling. `named` are the user's, and `own` the format's.

    An object stands for each of its members, as in `rewards.format`. If `named` has weights,
    those are the only terms. Only a field that the user named is refused for not holding numbers.
    """
    headers = dict.fromkeys(tuple(row.spelled) for row in rows)
    spelled = {field_name(name): name for header in headers for name in header}
    weights = named if isinstance(named, Mapping) else dict.fromkeys(named, 1.0)
    found: dict[str, tuple[str, float]] = {}
    for name, weight in weights.items():
        if not any(row.has(name) or _cell(row, name) is not None for row in rows):
            raise rows[0].error(f'no field "{name}" to read a reward from. {listing(rows[0])}')
        members = _members(rows, spelled.get(field_name(name), name))
        found |= {field_name(m): (m, weight) for m in members if _has_numbers(rows, m)}
    usual = [name for key, name in spelled.items() if _USUAL.fullmatch(key)]
    for name in dict.fromkeys([*(spelled.get(field_name(name), name) for name in own), *usual]):
        members = [m for m in _members(rows, name) if not (named is weights and is_term(m))]
        for member in _readable(rows, members):
            found.setdefault(field_name(member), (member, 1.0))
    if len(found) > MAX_REWARDS:
        raise rows[0].error(
            f"the log has {len(found):,} rewards, and at most {MAX_REWARDS} can be read. "
            "Leave some out with --ignore FIELD."
        )
    return {name: weight for name, weight in found.values() if weight}


def rewards_of(row: Row, fields: Mapping[str, float]) -> dict[str, float] | None:
    """Without the blank ones: a reward function may pass over a rollout, or fail on it."""
    found = {name: _reading(row, name) for name in fields}
    return {
        name: fields[name] * paid for name, paid in found.items() if isinstance(paid, float)
    } or None


def rewards_key(grades: Sequence[Grade]) -> str | None:
    """Tells two scorings of one step apart. None if it has no rewards."""
    paid = [sorted((grade.rewards or {}).items()) for grade in grades]
    return content_key(paid) if any(paid) else None


def _bare(name: str) -> str:
    return re.sub(r"^rewards?[./]", "", field_name(name))


def _members(rows: Sequence[Row], name: str) -> list[str]:
    objects = [cell for row in rows if isinstance(cell := _cell(row, name), dict)]
    keys = dict.fromkeys((key for own in objects for key in own), False)
    keys |= {key: True for own in objects for key, cell in own.items() if isinstance(cell, dict)}
    return [
        member
        for key, is_nested in keys.items()
        for member in (_members(rows, f"{name}.{key}") if is_nested else [f"{name}.{key}"])
    ] or [name]


def _readable(rows: Sequence[Row], names: Iterable[str]) -> Iterator[str]:
    """A few cells such as "timeout" mustn't hide a reward that pays for hiding."""
    for name in names:
        try:
            if _has_numbers(rows, name):
                yield name
        except InputError as error:
            kinds = Counter(type(_reading(row, name)) for row in rows)
            if kinds[float] > kinds[_NotANumber] > 0 and _is_a_line(name):
                logger.warning("%s Such cells (%d) count as blank.", error, kinds[_NotANumber])
                yield name
            elif kinds[float] or any(row.from_csv for row in rows):
                logger.warning("%s So it is not read as a reward.", error)


def _is_a_line(name: str) -> bool:
    return len(name) <= 200 and name.isprintable()


def _has_numbers(rows: Sequence[Row], name: str) -> bool:
    """Raises if it has anything else."""
    if not _is_a_line(name):
        raise rows[0].error("a reward's name must be one line of at most 200 characters.")
    return sum(_number(row, name) is not None for row in rows) > 0


def _cell(row: Row, name: str) -> Any:
    """A table keeps an object as text."""
    outer, _, inner = name.partition(".")
    if (value := row.get(name)) is None and inner:
        value = decoded(row.get(outer))
        for key in [inner] if isinstance(value, dict) and inner in value else inner.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value
    return decoded(value)


def _reading(row: Row, name: str) -> float | _NotANumber | None:
    try:
        return _number(row, name)
    except _NotANumber as error:
        return error


def _number(row: Row, name: str) -> float | None:
    cell = _cell(row, name)
    if isinstance(cell, float):
        return cell if abs(cell) < _LARGEST else None
    if is_blank(cell) or _ENDLESS.fullmatch(text := str(cell).strip()):
        return None
    if (number := number_in(row, name, text)) is None:
        raise _NotANumber(f'{row.where}: the reward "{name}" is "{text[:40]}"; expected a number.')
    return float(number) if abs(number) < _LARGEST else None
