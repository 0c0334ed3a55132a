"""Keeps the rewards that a trainer gave each rollout"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("grades", sa.Column("rewards", sa.JSON(none_as_null=True)))
