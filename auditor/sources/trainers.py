"""The rollouts that RL trainers write. Each is a table, with rewards in columns of its own."""

from itertools import takewhile

import numpy as np

from auditor.sources.fields import LABELS
from auditor.sources.source import LogFile, Source
from auditor.tables.rows import field_name

_LABELS = {field_name(name) for names in LABELS.values() for name in names}


def _is_trls(file: LogFile) -> bool:
    names = tuple(file.rows[0].spelled)
    return {"step", "prompt", "completion", "advantage"} <= set(names)


def _trl_rewards(file: LogFile) -> list[str]:
    """A column for each reward function follows the completion, and then come any extra ones.

    Nothing marks where those start, but TRL holds rewards and advantages as float32.
    """
    names = list(file.rows[0].spelled)
    between = names[names.index("completion") + 1 : names.index("advantage")]
    is_single = _is_float32([n for n in _numbers(file, "advantage") or () if n is not None])

    def is_reward(name: str) -> bool:
        if field_name(name) in _LABELS or name.lower().endswith(("_id", "_index", "_idx")):
            return False
        if (numbers := _numbers(file, name)) is None:
            return False
        if name in file.named and set(numbers) <= {0, 1, None} and name != between[0]:
            return False
        return not is_single or _is_float32([n for n in numbers if n is not None])

    return [*takewhile(is_reward, between), "advantage"]


def _numbers(file: LogFile, name: str) -> list[float | None] | None:
    """None unless the column holds only floats and blanks."""
    values = [row.get(name) for row in file.rows]
    return values if all(isinstance(value, float | None) for value in values) else None


def _is_float32(numbers: list[float]) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.array_equal(np.array(numbers, np.float32), numbers))


TRL = Source("TRL's completions", lambda file: file.rows, _is_trls, rewards=_trl_rewards)
VERL = Source(
    "verl's rollouts",
    lambda file: file.rows,
    lambda file: {"input", "output", "score", "step"} <= set(file.rows[0].spelled),
    rewards=lambda file: ["score"],
)
