"""Keeps the phrases that changed at each alert"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "phrases",
        sa.Column("alert_id", sa.Integer, nullable=False),
        sa.Column("basis", sa.String(32), nullable=False),
        sa.Column("content", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("alert_id", name="pk_phrases"),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_phrases_alert_id"),
    )
