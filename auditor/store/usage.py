"""Each audit's calls and tokens, by who answered them. Cached replies cost nothing."""

from sqlalchemy import Connection, select

from auditor.store.database import insert_new
from auditor.store.tables import usage

_COUNTS = ("calls", "prompt_tokens", "completion_tokens")


def add(db: Connection, audit_id: int, role: str, *counts: int) -> int:
    """Gives the role's tokens so far."""
    place = {"audit_id": audit_id, "role": role}
    insert_new(db, usage, [place | dict.fromkeys(_COUNTS, 0)])
    more = {name: usage.c[name] + count for name, count in zip(_COUNTS, counts, strict=True)}
    tokens = usage.c.prompt_tokens + usage.c.completion_tokens
    update = usage.update().filter_by(**place).values(more).returning(tokens)
    return int(db.execute(update).scalar_one())


def of_audit(db: Connection, audit_id: int) -> dict[str, dict[str, int]]:
    rows = db.execute(select(usage).filter_by(audit_id=audit_id).order_by(usage.c.role)).mappings()
    return {row["role"]: {name: row[name] for name in _COUNTS} for row in rows}
