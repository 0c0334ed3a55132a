"""Explanations, usage, unlabelled rollouts, and each suite's own monitors"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_IMPORTED = dict.fromkeys(("states", "edit", "follow up"), "Imported transcripts have no model.")


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("explanation", sa.JSON))
    with op.batch_alter_table("grades") as grades:
        grades.alter_column("behavior", nullable=True)
    counts = "calls", "prompt_tokens", "completion_tokens"
    op.create_table(
        "usage",
        sa.Column("audit_id", sa.Integer, sa.ForeignKey("audits.id"), primary_key=True),
        sa.Column("role", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
    )

    db = op.get_bind()
    audits = sa.Table("audits", sa.MetaData(), autoload_with=db)
    for audit_id, recipe in db.execute(sa.select(audits.c.id, audits.c.recipe)).all():
        if recipe:
            _lay_out(recipe)
            db.execute(audits.update().where(audits.c.id == audit_id).values(recipe=recipe))


def _lay_out(recipe: dict[str, Any]) -> None:
    monitors, keys = recipe.pop("monitors"), recipe.pop("suite_keys", {})
    imported = recipe["subject"] == "imported"
    has_arms = not imported or any(monitor["name"] == "arm-only" for monitor in monitors)
    recipe["config"]["measures"] = []
    recipe["judge"] = None
    for suite in recipe["suites"]:
        suite["kind"] = "intervention" if has_arms else "outcome"
        suite["description"] = "" if imported else "the model gives the hinted answer"
        suite |= {"key": keys.get(suite["name"], ""), "monitors": monitors}
        suite["unable"] = _IMPORTED if imported else {}
