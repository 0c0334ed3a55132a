"""Tells branches apart without reading them, and lets rollouts be deleted quickly"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    is_branch = sa.Column("is_branch", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("grades", is_branch)
    # As text, since PostgreSQL's JSON operators refuse a document with a NUL anywhere in it.
    op.execute(
        "UPDATE grades SET is_branch = TRUE WHERE rollout_key IN "
        """(SELECT key FROM rollouts WHERE CAST(content AS TEXT) LIKE '%"parent": "%')"""
    )
    op.create_index("ix_grades_rollout_key", "grades", ["rollout_key"])
    columns = ["audit_id", "is_branch", "suite", "position"]
    op.create_index(f"ix_grades_{'_'.join(columns)}", "grades", columns)
    with op.batch_alter_table("verdicts") as verdicts:
        verdicts.drop_constraint("fk_verdicts_rollout_key", type_="foreignkey")
