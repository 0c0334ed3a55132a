"""Keeps each metric's notes as data, with what they quote set apart"""

import re
from functools import cache
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

# The sentences that earlier versions wrote. A quote runs to the next caveat's first words.
_QUOTE = re.compile(
    r"(Its values include: |\(first, sample ).*?(\)?\.)"
    r"(?= (?:Leaves out|Rests mostly|Every rollout|[\d,]+ (?:prompts are also|ids share)) |\Z"
    r'| No \S+ is "[^"]*"\. Its values include: )',
    re.DOTALL,
)
_ERROR = re.compile(
    r"(?:(?:\(\)|\],) failed\.|aren't finite\.|a new process\.|can't play\.|in episode|\AEpisode) "
)
_KINDS = {"Leaves out": "left_out", "Compares chains": "matched_length"}


def upgrade() -> None:
    op.add_column("metrics", sa.Column("notes", sa.JSON(none_as_null=True)))
    db = op.get_bind()
    metrics = sa.Table("metrics", sa.MetaData(), autoload_with=db)
    worded = metrics.c.note.is_not(None) | metrics.c.reason.is_not(None)
    rows = db.execute(sa.select(*metrics.c["id", "note", "reason"]).where(worded))
    noted = [{"row": id, "notes": own} for id, *words in rows if (own := _notes(*words))]
    if noted:
        db.execute(metrics.update().where(metrics.c.id == sa.bindparam("row")), noted)
    with op.batch_alter_table("metrics") as altered:
        altered.drop_column("note")


@cache
def _notes(note: str | None, reason: str | None) -> list[dict[str, Any]]:
    quotes: dict[str, str] = {}

    def set_apart(quote: re.Match[str]) -> str:
        name = f"quote {len(quotes)}"
        quotes[name] = quote.string[quote.end(1) : quote.start(2)]
        return f"{quote[1]}{{{name}}}{quote[2]}"

    found: list[dict[str, Any]] = []
    for text in re.split(r"(?<=\.) (?=[A-Z\d])", _QUOTE.sub(set_apart, note)) if note else ():
        kind = next((kind for start, kind in _KINDS.items() if text.startswith(start)), "caveat")
        private = {name: quote for name, quote in quotes.items() if f"{{{name}}}" in text}
        found.append({"kind": kind, "text": text, "private": private})
    if reason and (cause := _ERROR.search(reason)):
        text, error = reason[: cause.end()], reason[cause.end() :]
        found.append({"kind": "reason", "text": text + "{error}", "private": {"error": error}})
    return found
