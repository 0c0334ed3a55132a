"""The rewards that a trainer wrote beside each rollout."""

from collections.abc import Sequence

from auditor.tables.rows import Row


def reward_fields(rows: Sequence[Row], named: Sequence[str], own: Sequence[str]) -> list[str]:
    """`named` are the user's, and `own` those that the log's format always has."""
    usual = (name for name in rows[0].fields if name.endswith("_reward"))
    return list(dict.fromkeys([*own, *usual, *named]))


def rewards_of(row: Row, fields: Sequence[str]) -> dict[str, float] | None:
    found = {name: row.get(name) for name in fields}
    return {name: float(v) for name, v in found.items() if isinstance(v, int | float)} or None
