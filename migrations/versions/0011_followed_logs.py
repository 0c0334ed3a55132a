"""Keeps how far each watched log has been read, and which of its audits still count"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("audits", sa.Column("extents", sa.JSON(none_as_null=True)))
    op.add_column(
        "audits", sa.Column("left_behind", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("watches", sa.Column("progress", sa.JSON(none_as_null=True)))
    op.create_table(
        "log_files",
        sa.Column("watch_id", sa.Integer, nullable=False),
        sa.Column("key", sa.String(32), nullable=False),
        sa.Column("content", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("watch_id", "key", name="pk_log_files"),
        sa.ForeignKeyConstraint(["watch_id"], ["watches.id"], name="fk_log_files_watch_id"),
    )
